#include "runtime/guard.h"

#include <fmt/format.h>

#include <algorithm>

namespace ferrule::runtime {
namespace {

using Inputs = std::span<const ffi::Any>;
using Ports = std::span<const Port>;

const std::vector<int64_t>& sizes_of(Inputs inputs, size_t input) { return inputs[input].tensor().shape(); }

bool holds(const FitsShape& guard, Inputs inputs) {
  return std::ranges::equal(guard.shape, sizes_of(inputs, guard.input), &Axis::admits);
}

bool holds(const EqualSizes& guard, Inputs inputs) {
  return sizes_of(inputs, guard.input)[guard.axis] == sizes_of(inputs, guard.other_input)[guard.other_axis];
}

bool holds(const HasValue& guard, Inputs inputs) {
  return inputs[guard.input].tag() == FERRULE_TENSOR && inputs[guard.input].tensor() == guard.value;
}

bool holds(const IsGiven& guard, Inputs inputs) { return inputs[guard.input].is_none() != guard.is_given; }

std::string breach(const FitsShape& guard, Ports ports, Inputs inputs) {
  const Port assumed{.dtype = ports[guard.input].dtype, .shape = guard.shape};
  return fmt::format("the model was compiled for {}, and the shape is [{}]", type_text(assumed),
                     fmt::join(sizes_of(inputs, guard.input), ", "));
}

std::string breach(const EqualSizes& guard, Ports ports, Inputs inputs) {
  return fmt::format("the model was compiled for axis {} to match axis {} of \"{}\", and their sizes are {} and {}",
                     guard.axis, guard.other_axis, ports[guard.other_input].name,
                     sizes_of(inputs, guard.input)[guard.axis], sizes_of(inputs, guard.other_input)[guard.other_axis]);
}

std::string breach(const HasValue& /*guard*/, Ports /*ports*/, Inputs /*inputs*/) {
  return "the model was compiled for another value of it";
}

std::string breach(const IsGiven& guard, Ports /*ports*/, Inputs /*inputs*/) {
  return fmt::format("the model was compiled for it to be {}", guard.is_given ? "given" : "left out");
}

}  // namespace

const Guard* first_broken(std::span<const Guard> guards, Inputs inputs) {
  for (const Guard& guard : guards) {
    if (!std::visit([&](const auto& kind) { return holds(kind, inputs); }, guard)) return &guard;
  }
  return nullptr;
}

Error guard_error(const Guard& guard, Ports ports, Inputs inputs) {
  return std::visit(
      [&](const auto& kind) {
        return input_error("input \"{}\": {}", ports[kind.input].name, breach(kind, ports, inputs));
      },
      guard);
}

}  // namespace ferrule::runtime
