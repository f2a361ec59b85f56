#include "loop/operation.h"

#include <algorithm>
#include <array>

namespace ferrule::loop {
namespace {

// In the order of the enumeration.
// clang-format off
constexpr auto names = std::to_array<std::string_view>({
    "constant", "variable", "cast", "bitcast",
    "neg", "abs", "not", "floor", "ceil", "trunc", "round",
    "sqrt", "exp", "log", "erf", "tanh", "sigmoid", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "asinh", "acosh", "atanh",
    "add", "sub", "mul", "div", "floor_div", "floor_mod", "trunc_div", "trunc_mod", "pow", "min", "max",
    "and", "or", "xor", "shift_left", "shift_right",
    "equal", "not_equal", "less", "less_equal",
    "multiply_add", "select", "if_then_else",
    "load", "offset", "ramp", "splat", "shuffle", "permute", "repack", "dot_product",
    "sum_lanes", "min_lanes", "max_lanes",
});
// clang-format on
static_assert(names.size() == static_cast<size_t>(Operation::MaxLanes) + 1);

}  // namespace

std::string_view name_of(Operation operation) { return names[static_cast<size_t>(operation)]; }

std::optional<Operation> operation_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Operation>(found - names.begin());
}

}  // namespace ferrule::loop
