#include "driver/model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "dlpack.h"
#include "gil.h"
#include "maps.h"
#include "os/float_mode.h"
#include "os/pages.h"
#include "precision/choice.h"
#include "runtime/format/format.h"
#include "stopping.h"
#include "tuning/tuning.h"

namespace ferrule::python {
namespace {

using driver::Model;
using runtime::Port;

/// A model, with its port names as Python strings so that a run need not make them.
class BoundModel {
 public:
  BoundModel(const ModelSource& source, const driver::Options& options) {
    work_interruptibly(
        [&] { model_ = std::make_shared<Model>(source, tuning::with_chosen_precision(source, options)); });
    for (size_t i = 0; i < model_->inputs().size(); ++i) input_places[text_from(model_->inputs()[i].name)] = i;
    for (const Port& output : model_->outputs()) output_names.push_back(text_from(output.name));
  }

  /// Call it with the GIL. The model then lives as long as the pointer, even if another thread closes it.
  std::shared_ptr<const Model> model() const {
    if (!model_) throw input_error("the model has been closed").with_help("load it again");
    return model_;
  }

  void close() {
    if (std::exchange(model_, nullptr) == nullptr) return;
    const ReleasedGil no_gil;
    trim_heap();
  }

  nb::dict input_places;
  std::vector<nb::str> output_names;

 private:
  std::shared_ptr<const Model> model_;
};

bool is_for_cpu(const Model& model) {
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

Tensor tensor_for(const Model& model, const Port& port, nb::handle object) {
  if (is_numpy(object)) return tensor_from(object, port.dtype);
  if (auto shared = is_for_cpu(model) ? std::nullopt : from_dlpack_exchange(object)) return *std::move(shared);
  const std::optional<DlpackDevice> device = device_of(object);
  if (!device) return tensor_from(object, port.dtype);
  const nb::object copy = *device != dlpack_gpu || is_for_cpu(model) ? copy_for_numpy(object) : nb::object();
  return copy.is_valid() ? tensor_from(copy) : from_dlpack(object, *device);
}

ffi::Any input_from(nb::handle object, const Model& model, const Port& port) {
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

nb::object output_from(const ffi::Any& value) {
  if (value.is_none()) return nb::none();
  if (value.tag() == FERRULE_TENSOR) return array_from(value.tensor(), Access::Writable);
  nb::list items;
  for (const ffi::Any& item : value.items()) items.append(output_from(item));
  return items;
}

size_t place_of(const BoundModel& bound, nb::handle name) {
  if (!nb::isinstance<nb::str>(name))
    throw input_error("an input's name must be a string, not {}", nb::repr(name).c_str());
  if (PyObject* place = PyDict_GetItem(bound.input_places.ptr(), name.ptr()))
    return nb::cast<size_t>(nb::handle(place));
  return runtime::find_input(bound.model()->inputs(), bytes_from(name));
}

nb::dict run(const BoundModel& bound, const nb::dict& feeds, std::optional<double> timeout,
             const runtime::CancelToken* cancel) {
  const DefaultFloatMode float_mode;  // Converting an input may round it.
  const runtime::Deadline deadline = timeout ? runtime::deadline_after(*timeout) : runtime::no_deadline;
  const std::shared_ptr<const Model> model = bound.model();
  const std::vector<Port>& ports = model->inputs();
  std::vector<ffi::Any> inputs(ports.size());
  for (const auto [name, object] : feeds) {
    const size_t place = place_of(bound, name);
    inputs[place] = input_from(object, *model, ports[place]);
  }
  std::vector<ffi::Any> outputs;
  run_interruptibly({deadline, cancel},
                    [&](const runtime::RunOptions& options) { outputs = model->run(inputs, options); });
  nb::dict results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = model->outputs()[i];
    results[bound.output_names[i]] = port.key_dtype ? dicts_from(outputs[i], port) : output_from(outputs[i]);
  }
  return results;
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

nb::list describe(const std::vector<Port>& ports) {
  nb::list rows;
  for (const Port& port : ports) {
    rows.append(nb::make_tuple(text_from(port.name), numpy_dtype(port.dtype), shape_of(port), port.is_sequence,
                               port.is_optional, port.key_dtype ? numpy_dtype(*port.key_dtype) : nb::none(),
                               port.has_default));
  }
  return rows;
}

nb::dict metadata(const BoundModel& bound) {
  nb::dict pairs;
  for (const auto& [key, value] : bound.model()->metadata()) pairs[text_from(key)] = text_from(value);
  return pairs;
}

nb::dict report_of(const precision::PrecisionChoice& choice) {
  nb::list layers;
  for (const precision::LayerChoice& layer : choice.layers) {
    nb::dict row;
    row["name"] = text_from(layer.name);
    row["op"] = text_from(layer.op);
    row["precision"] = text_from(name_of(layer.format));
    layers.append(row);
  }
  nb::dict report;
  report["layers"] = layers;
  report["tolerance"] = choice.tolerance;
  report["held_aside_error"] = choice.held_aside_error;
  report["held_aside_samples"] = choice.held_aside_samples;
  report["calibration_error"] = choice.calibration_error;
  report["calibration_samples"] = choice.calibration_samples;
  report["speedup"] = choice.speedup;
  return report;
}

nb::dict report(const BoundModel& bound) {
  using namespace nb::literals;
  const nb::handle dict(reinterpret_cast<PyObject*>(&PyDict_Type));
  const runtime::Variant variant = bound.model()->representative();
  const runtime::Description description =
      variant ? driver::current_description(variant->artifact()) : runtime::Description();
  nb::list nodes;
  for (const runtime::SourceNode& node : description.nodes) {
    nodes.append(dict("name"_a = text_from(node.name), "op"_a = text_from(node.op),
                      "backend"_a = text_from(node.backend), "reason"_a = text_from(node.reason)));
  }
  nb::list kernels;
  for (const runtime::Step& step : description.steps) {
    nb::list names;
    for (const int place : step.nodes) names.append(text_from(description.nodes[place].name));
    if (!step.kind.empty()) kernels.append(dict("kind"_a = step.kind, "nodes"_a = names));
  }
  const auto facts =
      nb::cast<nb::dict>(dict("nodes"_a = nodes, "kernels"_a = kernels, "compiles"_a = bound.model()->compiles(),
                              "engine_builds"_a = bound.model()->engine_builds()));
  if (const auto* choice = bound.model()->precision_choice()) facts["precision"] = report_of(*choice);
  return facts;
}

void save(const BoundModel& bound, const nb::bytes& path) {
  const std::filesystem::path file = bytes_from(path);
  const std::shared_ptr<const Model> model = bound.model();
  work_interruptibly([&] { model->save(file); });
}

nb::bytes to_bytes(const BoundModel& bound) {
  const std::shared_ptr<const Model> model = bound.model();
  const std::string bytes = [&] {
    const ReleasedGil no_gil;
    return runtime::frl_bytes(model->bundle());
  }();
  return nb::bytes(bytes.data(), bytes.size());
}

std::string source_digest(const BoundModel& bound) {
  const std::shared_ptr<const Model> model = bound.model();
  const ReleasedGil no_gil;
  return model->source_digest();
}

ModelSource source_from_bytes(const nb::bytes& bytes) { return {{bytes.c_str(), bytes.size()}, share(bytes)}; }

}  // namespace

void bind_model(nb::module_& module) {
  using driver::Options;
  nb::class_<ModelSource>(module, "Source")
      .def_static("from_file", [](const nb::bytes& path) { return driver::source_from_file(bytes_from(path)); })
      .def_static("from_bytes", source_from_bytes);
  nb::class_<BoundModel>(module, "Model")
      .def(nb::init<const ModelSource&, const Options&>())
      .def("inputs", [](const BoundModel& bound) { return describe(bound.model()->inputs()); })
      .def("outputs", [](const BoundModel& bound) { return describe(bound.model()->outputs()); })
      .def("metadata", metadata)
      .def("report", report)
      .def("save", save)
      .def("to_bytes", to_bytes)
      .def("source_digest", source_digest)
      .def("close", &BoundModel::close)
      .def("run", run, nb::arg(), nb::arg().none(), nb::arg().none());
  bind_cancel_token(module);
}

}  // namespace ferrule::python
