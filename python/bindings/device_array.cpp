#include "device_array.h"

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "arrays.h"
#include "dlpack.h"
#include "gil.h"
#include "runtime/cuda/tensors.h"

namespace ferrule::python {
namespace {

using namespace nb::literals;

struct DeviceArray {
  Tensor tensor;
};

template <typename Work>
auto without_gil(const Work& work) {
  const ReleasedGil no_gil;
  return work();
}

nb::tuple shape_of(const DeviceArray& array) {
  nb::list sizes;
  for (const int64_t size : array.tensor.shape()) sizes.append(size);
  return nb::tuple(sizes);
}

nb::object to_numpy(const DeviceArray& array) {
  return array_from(without_gil([&] { return cuda::to_host(array.tensor); }), Access::Writable);
}

/// The elements are complete by the time that this returns, so the consumer's stream has nothing to wait for.
nb::object capsule_of(const DeviceArray& array, nb::handle /*stream*/, std::optional<std::pair<int, int>> max_version,
                      std::optional<DlpackDevice> device, std::optional<bool> copy) {
  if (device == dlpack_host && copy != false) return to_numpy(array).attr("__dlpack__")("max_version"_a = max_version);
  if (device.value_or(dlpack_gpu) != dlpack_gpu) throw nb::buffer_error("it can be shared only on its own GPU");
  const Tensor shared = without_gil([&] {
    cuda::wait_for_calling_run();
    return copy == true ? cuda::to_device(cuda::to_host(array.tensor)) : array.tensor;
  });
  return to_dlpack(shared, {.is_versioned = max_version && max_version->first >= 1, .is_copy = copy == true});
}

}  // namespace

nb::object device_array_from(const Tensor& tensor) { return nb::cast(DeviceArray{tensor}); }

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "An output in the GPU's memory. `torch.from_dlpack` and its like take it with no copy.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](const DeviceArray& array) { return nb::borrow(numpy_dtype(array.tensor.dtype())); })
      .def("numpy", to_numpy, "A copy in the host's memory.")
      .def("__dlpack__", capsule_of, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const DeviceArray&) { return dlpack_gpu; })
      // NumPy would otherwise wrap it in an array of objects.
      .def("__array__",
           [](const DeviceArray&, const nb::args&, const nb::kwargs&) {
             throw nb::type_error("the array is on a GPU; its method numpy() copies it to the host");
           })
      .def("__repr__", [](const DeviceArray& array) {
        return text_from(fmt::format("<ferrule.DeviceArray {}[{}]>", long_name_of(array.tensor.dtype()),
                                     fmt::join(array.tensor.shape(), ", ")));
      });
}

}  // namespace ferrule::python
