#include "precision.h"

#include <nanobind/stl/optional.h>

#include "arrays.h"
#include "bindings.h"
#include "driver/tuning/choice.h"
#include "gil.h"

namespace ferrule::python {
namespace {

using driver::Options;

/// The model's ports are not known yet, so a list of arrays is taken for a sequence.
ffi::Any sample_value(nb::handle object) {
  if (object.is_none()) return {};
  bool is_sequence = nb::isinstance<nb::list>(object);
  for (size_t i = 0; is_sequence && i < nb::len(object); ++i) is_sequence = is_numpy(object[i]);
  if (!is_sequence) return tensor_from(object);
  std::vector<ffi::Any> items;
  for (const nb::handle item : object) items.emplace_back(tensor_from(item));
  return ffi::Any::list(std::move(items));
}

void add_sample(Options& options, const nb::dict& feeds) {
  driver::NamedInputs sample;
  for (const auto [key, object] : feeds) {
    const std::string name = bytes_from(key);
    try {
      sample.emplace(name, sample_value(object));
    } catch (const Error& error) {
      throw error.at(fmt::format("samples[{}]: input \"{}\"", options.samples.size(), name));
    }
  }
  options.samples.push_back(std::move(sample));
}

void set_progress(Options& options, const nb::callable& callable) {
  options.progress = [held = share(callable)](const std::string& line) {
    const HeldGil gil;
    try {
      nb::handle(held.get())(text_from(line));
    } catch (const nb::python_error& exception) {
      throw error_from(exception);
    }
  };
}

}  // namespace

void bind_precision_options(nb::class_<Options>& options) {
  options.def_rw("tolerance", &Options::tolerance).def("add_sample", add_sample).def("set_progress", set_progress);
}

nb::dict report_of(const driver::PrecisionChoice& choice) {
  nb::list layers;
  for (const driver::LayerChoice& layer : choice.layers) {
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

}  // namespace ferrule::python
