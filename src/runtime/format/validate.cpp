#include "runtime/format/validate.h"

#include <algorithm>

#include "runtime/format/header.h"

namespace ferrule::runtime::frl {
namespace {

void require(bool condition, std::string_view part) {
  if (!condition) throw damaged(fmt::format("its description of {} makes no sense", part));
}

bool is_sound_input(const Port& port) {
  const auto is_sound = [](const Axis& axis) { return 0 <= axis.min && axis.min <= axis.max; };
  return port.dtype != DType::Handle && port.key_dtype != DType::Handle &&
         (!port.shape || std::ranges::all_of(*port.shape, is_sound));
}

bool is_same_kind(const Port& a, const Port& b) {
  return a.dtype == b.dtype && a.is_sequence == b.is_sequence && a.is_optional == b.is_optional &&
         a.key_dtype == b.key_dtype;
}

void validate_guards(std::span<const Guard> guards, size_t input_count) {
  // A guard may name an axis only once an earlier one has made sure of the rank.
  std::vector<size_t> ranks(input_count);
  const auto has_axis = [&](size_t input, size_t axis) { return input < input_count && axis < ranks[input]; };
  for (const Guard& guard : guards) {
    require(std::visit([&](const auto& kind) { return kind.input < input_count; }, guard), "a guard");
    if (const auto* fits = std::get_if<FitsShape>(&guard)) ranks[fits->input] = fits->shape.size();
    if (const auto* has = std::get_if<HasValue>(&guard)) require(static_cast<bool>(has->value), "a guard");
    if (const auto* equal = std::get_if<EqualSizes>(&guard)) {
      require(has_axis(equal->input, equal->axis) && has_axis(equal->other_input, equal->other_axis), "a guard");
    }
  }
}

}  // namespace

void validate(const Signature& signature) {
  require(std::ranges::all_of(signature.inputs, is_sound_input), "an input");
}

void validate(const Description& description, const Signature& signature) {
  require(std::ranges::equal(description.inputs, signature.inputs, is_same_kind), "the inputs");
  require(description.outputs.size() == signature.outputs.size(), "the outputs");
  validate_guards(description.guards, description.inputs.size());
  for (const size_t place : description.arguments) require(place < description.inputs.size(), "an argument");
  for (const StateUpdate& update : description.updates) {
    require(update.input < description.inputs.size() && description.inputs[update.input].is_tensor() &&
                update.output < description.outputs.size(),
            "a state");
  }
  for (const Step& step : description.steps) {
    for (const int place : step.nodes) require(0 <= place && place < std::ssize(description.nodes), "a step");
  }
}

void validate_panels(const Artifact& artifact) {
  constexpr size_t widest = 1024;
  size_t first_free = 0;
  for (const auto& [place, held, wanted_width] : artifact.description.panels) {
    require(first_free <= place && place < artifact.weights.size(), "a weight's panels");
    first_free = place + 1;
    const Tensor& weight = artifact.weights[place];
    // Dividing cannot overflow, as the product of the sizes could.
    size_t left = weight.bytes();
    for (const size_t size : {held.matrices, held.steps, held.columns, held.item_bytes})
      left = size > 0 ? left / size : 0;
    const auto is_width = [](size_t width) { return 0 < width && width <= widest; };
    require(weight.dtype() == DType::U8 && left > 0 && is_width(held.width) && is_width(wanted_width) &&
                held.bytes() == weight.bytes(),
            "a weight's panels");
  }
}

void validate_device_parts(const Artifact& artifact) {
  const bool may_have_any = has_gpu(artifact.target);
  for (const size_t place : artifact.description.device_weights) {
    require(may_have_any && place < artifact.weights.size() && !is_address(artifact.weights[place].dtype()),
            "a weight on the GPU");
  }
  // The driver takes both as C strings.
  const auto is_text = [](const std::string& text) { return !text.empty() && text.find('\0') == std::string::npos; };
  for (const DeviceKernel& kernel : artifact.device_kernels) {
    require(may_have_any && is_text(kernel.name) && is_text(kernel.ptx), "a kernel for the GPU");
  }
}

}  // namespace ferrule::runtime::frl
