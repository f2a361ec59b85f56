#include "cli/port_arrays.h"

#include <algorithm>

#include "base/error.h"

namespace ferrule::cli {
namespace {

void add_keys_and_values(NamedTensors& tensors, const std::string& name, const Tensor& keys, const Tensor& values) {
  tensors.emplace_back(name + ".keys", keys);
  tensors.emplace_back(name + ".values", values);
}

void add_item(NamedTensors& tensors, const std::string& name, const ffi::Any& item) {
  if (item.tag() == FERRULE_TENSOR) tensors.emplace_back(name, item.tensor());
  if (item.tag() == FERRULE_LIST)
    add_keys_and_values(tensors, name, item.items()[0].tensor(), item.items()[1].tensor());
}

/// Returns false, and adds nothing, unless there are maps and all have the same keys.
bool add_as_matrix(NamedTensors& tensors, const runtime::Port& port, std::span<const ffi::Any> maps) {
  if (maps.empty()) return false;
  const Tensor& keys = maps.front().items()[0].tensor();
  std::vector<Tensor> rows;
  for (const ffi::Any& map : maps) {
    if (map.items()[0].tensor() != keys) return false;
    rows.push_back(map.items()[1].tensor());
  }
  add_keys_and_values(tensors, port.name, keys, stacked(rows, port.dtype, {std::ssize(rows), keys.size()}));
  return true;
}

/// None if it is not there.
ffi::Any take_item(NamedValues& values, const std::string& name, const runtime::Port& port) {
  const auto take = [&](const std::string& key) {
    const auto entry = values.extract(key);
    return entry ? entry.mapped() : ffi::Any();
  };
  if (!port.key_dtype) return take(name);
  const ffi::Any keys = take(name + ".keys");
  const ffi::Any mapped = take(name + ".values");
  if (keys.is_none() != mapped.is_none()) throw input_error("a map needs both {0}.keys and {0}.values", name);
  return keys.is_none() ? keys : ffi::Any::list({keys, mapped});
}

ffi::Any maps_in_matrix(const ffi::Any& keys, const Tensor& matrix) {
  if (matrix.shape().size() != 2) throw input_error("the values of a sequence of maps must be a matrix");
  const int64_t width = matrix.shape()[1];
  std::vector<ffi::Any> maps;
  for (int64_t row = 0; row < matrix.shape()[0] && width > 0; ++row) {
    const std::byte* first = matrix.data() + row * width * bytes_of(matrix.dtype());
    maps.push_back(ffi::Any::list({keys, Tensor(matrix.dtype(), {width}, first, matrix.owner())}));
  }
  return ffi::Any::list(std::move(maps));
}

ffi::Any take_value(NamedValues& values, const runtime::Port& port) {
  ffi::Any whole = take_item(values, port.name, port);
  if (!port.is_sequence) return whole;
  if (!whole.is_none()) return port.key_dtype ? maps_in_matrix(whole.items()[0], whole.items()[1].tensor()) : whole;
  std::vector<ffi::Any> items;
  while (true) {
    ffi::Any item = take_item(values, fmt::format("{}.{}", port.name, items.size()), port);
    if (item.is_none()) return items.empty() ? item : ffi::Any::list(std::move(items));
    items.push_back(std::move(item));
  }
}

}  // namespace

void add_tensors(NamedTensors& tensors, const runtime::Port& port, const ffi::Any& value) {
  if (!port.is_sequence || value.is_none()) return add_item(tensors, port.name, value);
  if (port.key_dtype && add_as_matrix(tensors, port, value.items())) return;
  for (size_t i = 0; i < value.items().size(); ++i) {
    add_item(tensors, fmt::format("{}.{}", port.name, i), value.items()[i]);
  }
}

NamedValues values_of_ports(const NamedTensors& tensors, std::span<const runtime::Port> ports) {
  NamedValues values;
  for (const auto& [name, tensor] : tensors) values[name] = tensor;
  for (const runtime::Port& port : ports) {
    if (ffi::Any value = take_value(values, port); !value.is_none()) values[port.name] = std::move(value);
  }
  return values;
}

Tensor stacked(std::span<const Tensor> tensors, DType dtype, std::vector<int64_t> shape) {
  const Tensor whole = Tensor::allocate(dtype, std::move(shape));
  std::byte* next = whole.mutable_data();
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != dtype || tensor.bytes() * tensors.size() != whole.bytes()) {
      throw input_error("the values of a map differ in type or size");
    }
    next = std::copy_n(tensor.data(), tensor.bytes(), next);
  }
  return whole.copy();  // So that it owns its strings.
}

}  // namespace ferrule::cli
