#include "driver/model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "bound_model.h"
#include "gil.h"
#include "os/float_mode.h"
#include "ports.h"
#include "precision/choice.h"
#include "runtime/format/format.h"
#include "stopping.h"
#include "tuning/tuning.h"

namespace ferrule::python {
namespace {

using driver::Model;

void load_into(BoundModel* bound, const ModelSource& source, const driver::Options& options) {
  std::shared_ptr<const Model> model;
  work_interruptibly([&] { model = std::make_shared<Model>(source, tuning::with_chosen_precision(source, options)); });
  new (bound) BoundModel(std::move(model));
}

nb::dict run(const BoundModel& bound, const nb::dict& feeds, std::optional<double> timeout,
             const runtime::CancelToken* cancel) {
  const DefaultFloatMode float_mode;  // Converting an input may round it.
  const runtime::Deadline deadline = timeout ? runtime::deadline_after(*timeout) : runtime::no_deadline;
  const std::shared_ptr<const Model> model = bound.model();
  std::vector<ffi::Any> inputs = bound.inputs_from(feeds);
  std::vector<ffi::Any> outputs;
  run_interruptibly({deadline, cancel},
                    [&](const runtime::RunOptions& options) { outputs = model->run(inputs, options); });
  nb::dict results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results[bound.output_names[i]] = output_from(outputs[i], model->outputs()[i]);
  return results;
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
  facts["padding"] =
      dict("skipped"_a = description.skips_padding, "reason"_a = text_from(description.why_padding_is_computed));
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

ModelSource source_with_weights(const nb::bytes& bytes, const nb::dict& weights) {
  ModelSource source = source_from_bytes(bytes);
  for (const auto [name, array] : weights) source.given_weights[bytes_from(name)] = tensor_from(array);
  return source;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<ModelSource>(module, "Source")
      .def_static("from_file", [](const nb::bytes& path) { return driver::source_from_file(bytes_from(path)); })
      .def_static("from_bytes", source_from_bytes)
      .def_static("with_weights", source_with_weights);
  nb::class_<BoundModel>(module, "Model")
      .def("__init__", load_into)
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
