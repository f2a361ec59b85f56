#pragma once

#include <cstdint>

/// For a count that is not negative and a unit that is positive.
namespace ferrule {

constexpr int64_t ceil_div(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

}  // namespace ferrule
