#include "runtime/guard.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/cuda/tensors.h"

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
  if (inputs[guard.input].tag() != FERRULE_TENSOR) return false;
  const Tensor& given = inputs[guard.input].tensor();
  if (given.side() == Side::Host) return given == guard.value;
  return given.shape() == guard.value.shape() && cuda::to_host(given) == guard.value;
}

bool holds(const IsGiven& guard, Inputs inputs) { return inputs[guard.input].is_none() != guard.is_given; }

std::string shape_text(const FitsShape& guard, Ports ports) {
  return type_text({.dtype = ports[guard.input].dtype, .shape = guard.shape});
}

std::string element_text(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::String) return fmt::format("{:?}", tensor.string_at(i));
  return is_float(tensor.dtype()) ? fmt::format("{:g}", tensor.at(i).real()) : fmt::to_string(tensor.at(i).integer());
}

std::string value_text(const Tensor& tensor) {
  constexpr int64_t most_shown = 16;
  if (tensor.shape().empty()) return element_text(tensor, 0);
  std::vector<std::string> elements;
  for (int64_t i = 0; i < std::min(tensor.size(), most_shown); ++i) elements.push_back(element_text(tensor, i));
  if (tensor.size() > most_shown) elements.emplace_back("...");
  return fmt::format("[{}]", fmt::join(elements, ", "));
}

std::string breach(const FitsShape& guard, Ports ports, Inputs inputs) {
  const std::vector<int64_t>& sizes = sizes_of(inputs, guard.input);
  return fmt::format("the model was compiled for {}, and the shape is [{}]: {}", shape_text(guard, ports),
                     fmt::join(sizes, ", "), shape_difference(guard.shape, sizes));
}

std::string breach(const EqualSizes& guard, Ports ports, Inputs inputs) {
  return fmt::format("the model was compiled for axis {} to match axis {} of \"{}\", and their sizes are {} and {}",
                     guard.axis, guard.other_axis, ports[guard.other_input].name,
                     sizes_of(inputs, guard.input)[guard.axis], sizes_of(inputs, guard.other_input)[guard.other_axis]);
}

std::string breach(const HasValue& guard, Ports /*ports*/, Inputs /*inputs*/) {
  return fmt::format("the model was compiled for another value of it, {}", value_text(guard.value));
}

std::string breach(const IsGiven& guard, Ports /*ports*/, Inputs /*inputs*/) {
  return fmt::format("the model was compiled for it to be {}", guard.is_given ? "given" : "left out");
}

// Each is empty if the port says as much.

std::string assumption(const FitsShape& guard, Ports ports) {
  // The compiler takes an axis with no bound to end at INT32_MAX.
  const auto is_as_wide = [](const Axis& assumed, const Axis& declared) {
    return assumed.min <= declared.min && assumed.max >= std::min<int64_t>(declared.max, INT32_MAX);
  };
  const Port& port = ports[guard.input];
  if (port.shape && std::ranges::equal(guard.shape, *port.shape, is_as_wide)) return "";
  return fmt::format("{:?} is {}", port.name, shape_text(guard, ports));
}

std::string assumption(const EqualSizes& guard, Ports ports) {
  return fmt::format("axis {} of {:?} matches axis {} of {:?}", guard.axis, ports[guard.input].name, guard.other_axis,
                     ports[guard.other_input].name);
}

std::string assumption(const HasValue& guard, Ports ports) {
  return fmt::format("{:?} is {}", ports[guard.input].name, value_text(guard.value));
}

std::string assumption(const IsGiven& guard, Ports ports) {
  return fmt::format("{:?} is {}", ports[guard.input].name, guard.is_given ? "given" : "left out");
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

std::vector<std::string> assumptions_of(std::span<const Guard> guards, Ports ports) {
  std::vector<std::string> phrases;
  for (const Guard& guard : guards) {
    std::string phrase = std::visit([&](const auto& kind) { return assumption(kind, ports); }, guard);
    if (!phrase.empty()) phrases.push_back(std::move(phrase));
  }
  return phrases;
}

}  // namespace ferrule::runtime
