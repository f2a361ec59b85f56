#include "ports.h"

#include "dlpack.h"
#include "maps.h"

namespace ferrule::python {
namespace {

using runtime::Port;

bool is_for_cpu(const runtime::Model& model) {
  const runtime::Variant variant = model.representative();
  return variant && !has_gpu(variant->artifact().target);
}

/// Some arrays on a device, such as JAX's, let NumPy copy them. Null for the rest.
nb::object copy_for_numpy(nb::handle object) try {
  return object.attr("__array__")();
} catch (const nb::python_error& failure) {
  if (!failure.matches(PyExc_Exception)) throw;
  return {};
}

Tensor tensor_for(const runtime::Model& model, const Port& port, nb::handle object) {
  if (is_numpy(object)) return tensor_from(object, port.dtype);
  if (auto shared = is_for_cpu(model) ? std::nullopt : from_dlpack_exchange(object)) return *std::move(shared);
  const std::optional<DlpackDevice> device = device_of(object);
  if (!device) return tensor_from(object, port.dtype);
  const nb::object copy = *device != dlpack_gpu || is_for_cpu(model) ? copy_for_numpy(object) : nb::object();
  return copy.is_valid() ? tensor_from(copy) : from_dlpack(object, *device);
}

nb::object shape_of(const Port& port) {
  if (!port.shape) return nb::none();
  nb::list sizes;
  for (const runtime::Axis& axis : *port.shape) {
    if (axis.is_fixed()) {
      sizes.append(axis.min);
    } else {
      sizes.append(axis.name.empty() ? nb::none() : nb::object(text_from(axis.name)));
    }
  }
  return nb::tuple(sizes);
}

}  // namespace

ffi::Any input_from(nb::handle object, const runtime::Model& model, const Port& port) {
  if (object.is_none()) return {};
  try {
    if (port.key_dtype) return maps_from(object, port);
    if (!port.is_sequence) return tensor_for(model, port, object);
    if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
      throw input_error("expected a list of arrays, got {}", nb::inst_name(object).c_str());
    }
    std::vector<ffi::Any> items;
    for (const nb::handle item : object) items.emplace_back(tensor_for(model, port, item));
    return ffi::Any::list(std::move(items));
  } catch (const Error& error) {
    throw error.at(fmt::format("input \"{}\"", port.name));
  }
}

nb::object output_from(const ffi::Any& value, const Port& port) {
  if (value.is_none()) return nb::none();
  if (port.key_dtype) return dicts_from(value, port);
  if (value.tag() == FERRULE_TENSOR) return array_from(value.tensor(), Access::Writable);
  nb::list items;
  for (const ffi::Any& item : value.items()) items.append(output_from(item, port));
  return items;
}

nb::list describe(const std::vector<Port>& ports) {
  nb::list rows;
  for (const Port& port : ports) {
    rows.append(nb::make_tuple(text_from(port.name), numpy_dtype(port.dtype), shape_of(port), port.is_sequence,
                               port.is_optional, port.key_dtype ? numpy_dtype(*port.key_dtype) : nb::none(),
                               port.has_default));
  }
  return rows;
}

}  // namespace ferrule::python
