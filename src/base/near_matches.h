#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

inline bool is_listed(std::span<const std::string> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

/// The few candidates that `name` may be a slip for, nearest first. Case is ignored.
std::vector<std::string> near_matches(std::string_view name, std::span<const std::string> candidates);

/// A suffix for a message: `; did you mean "a" or "b"?`, or nothing when no candidate is near.
std::string did_you_mean(std::string_view name, std::span<const std::string> candidates);

}  // namespace ferrule
