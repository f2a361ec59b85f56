#include "runtime/state/carries.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/near_matches.h"

namespace ferrule::runtime {
namespace {

/// A part of an output's name, and what its input has there instead.
using Spelling = std::pair<std::string_view, std::string_view>;

constexpr auto prefixes = std::to_array<Spelling>({{"present", "past_key_values"},
                                                   {"present", "past"},
                                                   {"new_", ""},
                                                   {"next_", ""},
                                                   {"out_", "in_"},
                                                   {"out_", ""},
                                                   {"r_", ""},
                                                   {"output_state", "input_state"}});
constexpr auto suffixes = std::to_array<Spelling>({{"N", ""},
                                                   {"n", ""},
                                                   {"n", "0"},
                                                   {"_out", "_in"},
                                                   {"_out", ""},
                                                   {"_next", ""},
                                                   {"_new", ""},
                                                   {"_next_len", "_len"}});

std::vector<std::string> usual_inputs_for(std::string_view output) {
  std::vector<std::string> names;
  for (const auto& [own, other] : prefixes) {
    if (output.starts_with(own)) names.emplace_back(other).append(output.substr(own.size()));
  }
  for (const auto& [own, other] : suffixes) {
    if (output.ends_with(own)) names.emplace_back(output.substr(0, output.size() - own.size())).append(other);
  }
  return names;
}

bool holds_numbers(const Port& port) { return port.is_tensor() && !is_address(port.dtype); }
bool have_one_rank(const Port& a, const Port& b) { return a.shape && b.shape && a.shape->size() == b.shape->size(); }

bool can_feed(const Port& output, const Port& input) {
  if (!holds_numbers(output) || !holds_numbers(input) || output.dtype != input.dtype) return false;
  const auto can_agree = [](const Axis& a, const Axis& b) { return a.min <= b.max && b.min <= a.max; };
  return !output.shape || !input.shape || std::ranges::equal(*output.shape, *input.shape, can_agree);
}

size_t find_output(std::span<const Port> outputs, const std::string& name) {
  const auto found = std::ranges::find(outputs, name, &Port::name);
  if (found != outputs.end()) return found - outputs.begin();
  std::vector<std::string> names;
  for (const Port& output : outputs) names.push_back(output.name);
  throw input_error("the model has no output named \"{}\"{}", name, did_you_mean(name, names));
}

/// The declared shape of an input that is no state.
using FedShape = std::span<const Axis>;

std::vector<FedShape> fed_shapes_of(std::span<const Port> inputs, std::span<const Carry> carries) {
  std::vector<FedShape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape && std::ranges::count(carries, i, &Carry::input) == 0) shapes.emplace_back(*inputs[i].shape);
  }
  return shapes;
}

bool have_one_name(const Axis& a, const Axis& b) { return !a.name.empty() && a.name == b.name; }

/// The axis that counts positions. Its guesses go from the surest to the least sure.
std::optional<size_t> length_axis_of(const Port& input, const Port& output, bool is_encoders,
                                     std::span<const FedShape> fed) {
  if (!have_one_rank(input, output)) return std::nullopt;
  const std::vector<Axis>& before = *input.shape;
  const std::vector<Axis>& after = *output.shape;
  const size_t rank = before.size();
  const auto is_batch = [&](const Axis& size) {
    return std::ranges::any_of(fed, [&](FedShape shape) { return !shape.empty() && have_one_name(size, shape[0]); });
  };
  const auto may_count = [&](size_t axis) {
    return !before[axis].is_fixed() && !after[axis].is_fixed() && !is_batch(before[axis]);
  };
  const auto grows = [&](size_t axis) { return after[axis].typical > before[axis].typical; };

  // A cache is [batch, heads, positions, features], but a state of that rank may also be as high as an image.
  if (rank >= 4 && may_count(rank - 2)) {
    const bool follows_an_input = std::ranges::any_of(
        fed, [&](FedShape shape) { return shape.size() == rank && have_one_name(before[rank - 2], shape[rank - 2]); });
    if (is_encoders || grows(rank - 2) || !follows_an_input) return rank - 2;
  }
  for (size_t axis = rank; axis-- > 0;) {
    if (may_count(axis) && grows(axis)) return axis;
  }

  // A window has stopped growing at the typical size. Its axis is one that neither the batch nor an input explains.
  if (std::ranges::none_of(before, is_batch)) return std::nullopt;
  for (size_t axis = rank; axis-- > 0;) {
    const auto names_it = [&](const Axis& size) { return have_one_name(before[axis], size); };
    const auto explains_it = [&](FedShape shape) { return std::ranges::any_of(shape, names_it); };
    if (may_count(axis) && std::ranges::none_of(fed, explains_it)) return axis;
  }
  return std::nullopt;
}

/// The size of a given axis of that name, or else the size of the batch.
int64_t size_in_run(const std::string& name, std::span<const Port> inputs, std::span<const ffi::Any> given) {
  std::optional<int64_t> batch;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i].tag() != FERRULE_TENSOR) continue;
    const std::vector<int64_t>& sizes = given[i].tensor().shape();
    if (!inputs[i].shape || inputs[i].shape->size() != sizes.size()) continue;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Axis& declared = (*inputs[i].shape)[axis];
      if (!name.empty() && declared.name == name) return sizes[axis];
      if (!batch && axis == 0 && !declared.is_fixed()) batch = sizes[axis];
    }
  }
  return batch.value_or(1);
}

}  // namespace

CarryNames usual_carries(std::span<const Port> inputs, std::span<const Port> outputs) {
  CarryNames pairs;
  for (const Port& output : outputs) {
    for (const std::string& name : usual_inputs_for(output.name)) {
      const auto input = std::ranges::find(inputs, name, &Port::name);
      const bool is_taken = std::ranges::count(pairs, name, &CarryNames::value_type::second) > 0;
      if (input == inputs.end() || is_taken || !can_feed(output, *input)) continue;
      pairs.emplace_back(output.name, name);
      break;
    }
  }
  // One input must be the signal, and "audio_in" and "audio_out" cannot be told from a state by their names.
  return pairs.size() < inputs.size() ? pairs : CarryNames();
}

std::vector<Carry> find_carries(std::span<const Port> inputs, std::span<const Port> outputs, const CarryNames& names) {
  std::vector<Carry> carries;
  for (const auto& [from, to] : names) {
    const Carry carry{find_output(outputs, from), find_input(inputs, to)};
    if (!can_feed(outputs[carry.output], inputs[carry.input])) {
      throw input_error("the output \"{}\" is {}, and cannot feed the input \"{}\", which is {}", from,
                        type_text(outputs[carry.output]), to, type_text(inputs[carry.input]))
          .with_help("a state is a tensor of numbers, of one type on both sides");
    }
    if (std::ranges::count(carries, carry.output, &Carry::output) > 0 ||
        std::ranges::count(carries, carry.input, &Carry::input) > 0) {
      throw input_error("\"{}\" or \"{}\" is carried twice", from, to);
    }
    carries.push_back(carry);
  }
  const std::vector<FedShape> fed = fed_shapes_of(inputs, carries);
  for (Carry& carry : carries) {
    const Port& input = inputs[carry.input];
    carry.is_encoders =
        input.name.find(".encoder.") != input.name.npos || input.name.find("_cross_") != input.name.npos;
    carry.length_axis = length_axis_of(input, outputs[carry.output], carry.is_encoders, fed);
  }
  return carries;
}

std::vector<int64_t> first_shape(const Carry& carry, std::span<const Port> inputs, std::span<const Port> outputs,
                                 std::span<const ffi::Any> given) {
  const Port& input = inputs[carry.input];
  const Port& output = outputs[carry.output];
  if (!input.shape) {
    throw input_error("the model does not declare the shape of the state \"{}\"", input.name)
        .with_help("give it as an input of the stream's first run");
  }
  std::vector<int64_t> shape;
  for (size_t axis = 0; axis < input.shape->size(); ++axis) {
    const Axis& size = (*input.shape)[axis];
    if (size.is_fixed() || axis == carry.length_axis) {
      shape.push_back(size.min);
    } else if (have_one_rank(input, output) && (*output.shape)[axis].is_fixed()) {
      shape.push_back((*output.shape)[axis].min);
    } else {
      shape.push_back(size_in_run(size.name, inputs, given));
    }
  }
  return shape;
}

}  // namespace ferrule::runtime
