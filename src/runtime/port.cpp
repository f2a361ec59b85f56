#include "runtime/port.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/near_matches.h"
#include "runtime/cuda/tensors.h"

namespace ferrule::runtime {
namespace {

/// Whether the axis takes any size up to a limit that is too large to be worth showing.
bool is_open(const Axis& axis) { return axis.min == 0 && axis.max >= INT32_MAX; }

std::string axis_text(const Axis& axis) {
  if (axis.is_fixed()) return std::to_string(axis.min);
  if (is_open(axis)) return axis.name.empty() ? "?" : axis.name;
  return fmt::format("{}..{}", axis.min, axis.max);
}

long double exact_value(Scalar scalar) {
  static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold every 64-bit integer");
  if (is_float(scalar.dtype())) return scalar.real();
  if (is_signed(scalar.dtype())) return scalar.integer();
  return scalar.bits();
}

Error mismatch(const Port& port, const Tensor& tensor, std::string_view difference) {
  return input_error("expected {}, got {}[{}]: {}", type_text(port), long_name_of(tensor.dtype()),
                     fmt::join(tensor.shape(), ", "), difference);
}

void check_shape(const Port& port, const Tensor& tensor) {
  if (!port.shape) return;
  const std::string difference = shape_difference(*port.shape, tensor.shape());
  if (!difference.empty()) throw mismatch(port, tensor, difference);
}

void conform_tensor(const Port& port, ffi::Any& value) {
  if (value.tag() != FERRULE_TENSOR) value.refuse(type_text(port));
  // Only the host's library functions look into sequences, maps and optionals.
  if (value.tensor().side() == Side::Device && !port.is_tensor()) {
    value = cuda::to_host(value.tensor());
  }
  const Tensor& tensor = value.tensor();
  check_shape(port, tensor);
  if (tensor.side() == Side::Device) {
    if (tensor.dtype() == port.dtype) return;
    throw mismatch(port, tensor, "a tensor on a GPU is not converted")
        .with_help(fmt::format("convert it to {} yourself", long_name_of(port.dtype)));
  }
  if (tensor.dtype() != port.dtype) {
    std::optional<Tensor> converted = convert_exactly(tensor, port.dtype);
    if (!converted) {
      throw mismatch(port, tensor, "converting it would change its values")
          .with_help(fmt::format("convert it to {} yourself", long_name_of(port.dtype)));
    }
    value = *std::move(converted);
  } else if (reinterpret_cast<uintptr_t>(tensor.data()) % bytes_of(port.dtype) != 0) {
    value = tensor.copy();
  }
}

void conform_map(const Port& port, ffi::Any& value) {
  if (value.tag() != FERRULE_LIST || value.items().size() != 2) value.refuse("a list of keys and values for a map");
  std::vector<ffi::Any> parts = {cuda::on_host(value.items()[0]), cuda::on_host(value.items()[1])};
  conform_tensor({.dtype = *port.key_dtype, .shape = {{Axis()}}}, parts[0]);
  conform_tensor({.dtype = port.dtype, .shape = {{Axis::fixed(parts[0].tensor().size())}}}, parts[1]);
  value = ffi::Any::list(std::move(parts));
}

void conform(const Port& port, ffi::Any& value) {
  const auto conform_item = port.key_dtype ? conform_map : conform_tensor;
  if (value.is_none()) {
    if (port.is_required()) throw input_error("it is missing; expected {}", type_text(port));
  } else if (port.is_sequence) {
    if (value.tag() != FERRULE_LIST) value.refuse(type_text(port));
    std::vector<ffi::Any> items(value.items().begin(), value.items().end());
    for (ffi::Any& item : items) conform_item(port, item);
    value = ffi::Any::list(std::move(items));
  } else {
    conform_item(port, value);
  }
}

}  // namespace

std::string type_text(const Port& port) {
  const std::string kind =
      fmt::format("{}{}", port.is_optional ? "optional " : "", port.is_sequence ? "sequence of " : "");
  if (port.key_dtype) {
    return fmt::format("{}map from {} to {}", kind, long_name_of(*port.key_dtype), long_name_of(port.dtype));
  }
  std::vector<std::string> axes;
  for (const Axis& axis : port.shape.value_or(std::vector{Axis{.name = "..."}})) axes.push_back(axis_text(axis));
  return fmt::format("{}{}[{}]", kind, long_name_of(port.dtype), fmt::join(axes, ", "));
}

std::string shape_difference(std::span<const Axis> shape, std::span<const int64_t> sizes) {
  if (sizes.size() != shape.size()) return fmt::format("the rank is {}, not {}", sizes.size(), shape.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (shape[i].admits(sizes[i])) continue;
    if (!is_open(shape[i])) return fmt::format("axis {} has size {}, not {}", i, sizes[i], axis_text(shape[i]));
    return fmt::format("axis {} has size {}, and the limit is {} unless the option `shapes` raises it", i, sizes[i],
                       shape[i].max);
  }
  return {};
}

size_t find_input(std::span<const Port> inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &Port::name);
  if (found != inputs.end()) return found - inputs.begin();
  std::vector<std::string> names;
  std::vector<std::string> without_default;
  for (const Port& input : inputs) {
    names.push_back(input.name);
    if (!input.has_default) without_default.push_back(fmt::format("\"{}\"", input.name));
  }
  throw input_error("the model has no input named \"{}\"{}", name, did_you_mean(name, names))
      .with_help(without_default.empty() ? "it needs no inputs"
                                         : fmt::format("its inputs are {}", fmt::join(without_default, ", ")));
}

void conform_inputs(std::span<const Port> inputs, std::span<ffi::Any> values) {
  if (values.size() != inputs.size()) throw input_error("expected {} inputs, got {}", inputs.size(), values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    try {
      conform(inputs[i], values[i]);
    } catch (const Error& error) {
      throw error.at(fmt::format("input \"{}\"", inputs[i].name));
    }
  }
}

std::optional<Tensor> convert_exactly(const Tensor& tensor, DType dtype) {
  if (tensor.size() > 0 && (is_address(tensor.dtype()) || is_address(dtype))) return std::nullopt;
  Tensor result = Tensor::allocate(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    result.set(i, tensor.at(i));
    const long double before = exact_value(tensor.at(i));
    const long double after = exact_value(result.at(i));
    if (before != after && !(std::isnan(before) && std::isnan(after))) return std::nullopt;
  }
  return result;
}

}  // namespace ferrule::runtime
