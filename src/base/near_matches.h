#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// The few candidates that `name` may be a slip for, nearest first. Case is ignored.
std::vector<std::string> near_matches(std::string_view name, std::span<const std::string> candidates);

/// A suffix for a message: `; did you mean "a" or "b"?`, or nothing when no candidate is near.
std::string did_you_mean(std::string_view name, std::span<const std::string> candidates);

}  // namespace ferrule
