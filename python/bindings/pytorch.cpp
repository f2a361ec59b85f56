// What the package's PyTorch side needs beyond `load`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "arrays.h"
#include "bindings.h"
#include "bound_model.h"
#include "cache/digest.h"
#include "dlpack.h"
#include "gil.h"
#include "importers/aten/refusals.h"
#include "importers/importer.h"
#include "os/write_watch.h"
#include "stopping.h"

namespace ferrule::python {
namespace {

std::vector<std::string> aten_operators() {
  std::vector<std::string> names;
  for (const SupportedOperator& op : aten_importer().operators()) names.push_back(op.name);
  return names;
}

std::map<std::string, std::string> aten_refusals(const nb::bytes& json) {
  return aten::refusals_in({json.c_str(), json.size()});
}

std::string array_digest(nb::handle array) {
  const Tensor tensor = tensor_from(array);
  const ReleasedGil no_gil;
  return cache::Digest().add(tensor).text();
}

const char* memory_at(uintptr_t address) {
  return reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr): PyTorch gives it as a number.
}

nb::object array_at(uintptr_t address, std::vector<int64_t> shape, const std::string& type, nb::object owner) {
  const std::optional<DType> dtype = dtype_named(type);
  if (!dtype) throw unsupported_error("the element type {} is not supported", type);
  return array_from(Tensor(*dtype, std::move(shape), memory_at(address), share(std::move(owner))), Access::ReadOnly);
}

/// Like `Model.run`, but between PyTorch's tensors. A feed may also be a NumPy array.
nb::list run_on_tensors(const HostTensors& tensors, const BoundModel& bound, const nb::dict& feeds) {
  const std::shared_ptr<const driver::Model> model = bound.model();
  std::vector<ffi::Any> inputs(model->inputs().size());
  std::vector<nb::object> copies;
  for (const auto [name, object] : feeds) {
    std::optional<Tensor> tensor = is_numpy(object) ? tensor_from(object) : tensors.view_of(object);
    if (!tensor) tensor = tensors.view_of(copies.emplace_back(object.attr("contiguous")()));
    inputs[bound.input_place(name)] = tensor.value();
  }
  std::vector<ffi::Any> outputs;
  run_interruptibly({}, [&](const runtime::RunOptions& options) { outputs = model->run(inputs, options); });
  nb::list results;
  for (const ffi::Any& output : outputs) results.append(tensors.adopt(output.tensor()));
  return results;
}

/// The `id` of each item, in one object that is quick to make and to hash.
nb::bytes identities(const nb::tuple& items) {
  std::vector<PyObject*> addresses;
  addresses.reserve(items.size());
  for (const nb::handle item : items) addresses.push_back(item.ptr());
  return nb::bytes(addresses.data(), std::span(addresses).size_bytes());
}

/// A copy of some regions of memory. They are compared in order, up to the first that differs, so a region may be
/// freed if that changes an earlier one.
class Snapshot {
 public:
  /// Each item is an address and a size, and is copied before the next is asked for.
  explicit Snapshot(const nb::iterable& regions) {
    for (const nb::handle region : regions) {
      const auto [address, size] = nb::cast<std::pair<uintptr_t, size_t>>(region);
      if (size > 0) copy_.append(regions_.emplace_back(memory_at(address), size));
    }
  }

  bool is_current() const {
    // The regions are scattered and the model's last run has left none in the cache, so the misses must overlap.
    constexpr size_t lookahead = 12;
    const char* copy = copy_.data();
    for (size_t i = 0; i < regions_.size(); ++i) {
      if (i + lookahead < regions_.size()) prefetch(regions_[i + lookahead]);
      if (std::memcmp(regions_[i].data(), copy, regions_[i].size()) != 0) return false;
      copy += regions_[i].size();
    }
    return true;
  }

 private:
  /// The processor follows a longer region by itself.
  static void prefetch(std::string_view region) {
    constexpr size_t line = 64;
    for (size_t at = 0; at < std::min(region.size(), 4 * line); at += line) __builtin_prefetch(&region[at]);
    __builtin_prefetch(&region.back());
  }

  std::vector<std::string_view> regions_;
  std::string copy_;
};

}  // namespace

void bind_pytorch(nb::module_& module) {
  module.def("aten_operators", aten_operators);
  module.def("aten_refusals", aten_refusals);
  module.def("array_digest", array_digest);
  module.def("array_at", array_at, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("identities", identities);
  nb::class_<HostTensors>(module, "HostTensors").def(nb::init<nb::handle>()).def("run", run_on_tensors);
  nb::class_<Snapshot>(module, "Snapshot").def(nb::init<nb::iterable>()).def("is_current", &Snapshot::is_current);
  nb::class_<WriteWatch>(module, "WriteWatch")
      .def(nb::init<uintptr_t, size_t>())
      .def_prop_ro("start", &WriteWatch::start)
      .def_prop_ro("end", &WriteWatch::end)
      .def_prop_ro("is_granted", &WriteWatch::is_granted)
      .def("may_have_been_written", &WriteWatch::may_have_been_written)
      .def("stop", &WriteWatch::stop)
      .def_static("epoch", WriteWatch::epoch);
}

}  // namespace ferrule::python
