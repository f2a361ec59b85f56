#include "cli/port_arrays.h"

#include "base/error.h"
#include "ffi/zipped_rows.h"

namespace ferrule::cli {
namespace {

void add_keys_and_values(arguments::NamedTensors& tensors, const std::string& name, const Tensor& keys,
                         const Tensor& values) {
  tensors.emplace_back(name + ".keys", keys);
  tensors.emplace_back(name + ".values", values);
}

void add_item(arguments::NamedTensors& tensors, const std::string& name, const ffi::Any& item) {
  if (item.tag() == FERRULE_TENSOR) tensors.emplace_back(name, item.tensor());
  if (item.tag() == FERRULE_LIST)
    add_keys_and_values(tensors, name, item.items()[0].tensor(), item.items()[1].tensor());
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

ffi::Any take_value(NamedValues& values, const runtime::Port& port) {
  ffi::Any whole = take_item(values, port.name, port);
  if (!port.is_sequence) return whole;
  if (whole.tag() == FERRULE_LIST) return ffi::zipped_list({whole.items()[0].tensor(), whole.items()[1].tensor()});
  if (!whole.is_none()) return whole;
  std::vector<ffi::Any> items;
  while (true) {
    ffi::Any item = take_item(values, fmt::format("{}.{}", port.name, items.size()), port);
    if (item.is_none()) return items.empty() ? item : ffi::Any::list(std::move(items));
    items.push_back(std::move(item));
  }
}

}  // namespace

void add_tensors(arguments::NamedTensors& tensors, const runtime::Port& port, const ffi::Any& value) {
  if (!port.is_sequence || value.is_none()) return add_item(tensors, port.name, value);
  if (const ffi::ZippedRows* zipped = ffi::zipped_rows_of(value)) {
    return add_keys_and_values(tensors, port.name, zipped->keys, zipped->rows);
  }
  for (size_t i = 0; i < value.items().size(); ++i) {
    add_item(tensors, fmt::format("{}.{}", port.name, i), value.items()[i]);
  }
}

NamedValues values_of_ports(const arguments::NamedTensors& tensors, std::span<const runtime::Port> ports) {
  NamedValues values;
  for (const auto& [name, tensor] : tensors) values[name] = tensor;
  for (const runtime::Port& port : ports) {
    if (ffi::Any value = take_value(values, port); !value.is_none()) values[port.name] = std::move(value);
  }
  return values;
}

}  // namespace ferrule::cli
