#include "runtime/state/stream.h"

#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "bound_model.h"
#include "gil.h"
#include "os/float_mode.h"
#include "ports.h"
#include "stopping.h"

namespace ferrule::python {
namespace {

using runtime::Stream;

void start_stream(Stream* stream, const BoundModel& bound, const std::optional<nb::dict>& carry) {
  std::optional<runtime::CarryNames> names;
  if (carry) {
    names.emplace();
    for (const auto [output, input] : *carry) names->emplace_back(bytes_from(output), bytes_from(input));
  }
  new (stream) Stream(bound.model(), names);
}

nb::dict carry_of(const Stream& stream) {
  const runtime::Model& model = stream.model();
  nb::dict names;
  for (const runtime::Carry& carry : stream.carries()) {
    names[text_from(model.outputs()[carry.output].name)] = text_from(model.inputs()[carry.input].name);
  }
  return names;
}

nb::dict run_stream(Stream& stream, const BoundModel& bound, const nb::dict& feeds, std::optional<double> timeout,
                    const runtime::CancelToken* cancel) {
  const DefaultFloatMode float_mode;  // Converting an input may round it.
  const runtime::Deadline deadline = timeout ? runtime::deadline_after(*timeout) : runtime::no_deadline;
  std::vector<ffi::Any> inputs = bound.inputs_from(feeds);
  std::vector<ffi::Any> outputs;
  run_interruptibly({deadline, cancel},
                    [&](const runtime::RunOptions& options) { outputs = stream.run(inputs, options); });
  std::vector<bool> is_carried(outputs.size());
  for (const runtime::Carry& carry : stream.carries()) is_carried[carry.output] = true;
  nb::dict results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_carried[i]) results[bound.output_names[i]] = output_from(outputs[i], stream.model().outputs()[i]);
  }
  return results;
}

nb::dict state_of(const Stream& stream) {
  const std::vector<ffi::Any> states = stream.states();
  nb::dict arrays;
  for (size_t i = 0; i < states.size(); ++i) {
    const runtime::Port& port = stream.model().inputs()[i];
    if (!states[i].is_none()) arrays[text_from(port.name)] = output_from(states[i], port);
  }
  return arrays;
}

Stream* copy_of(const Stream& stream) {
  const ReleasedGil no_gil;
  return new Stream(stream);
}

}  // namespace

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def("__init__", start_stream, nb::arg(), nb::arg().none())
      .def("carry", carry_of)
      .def("run", run_stream, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("length", &Stream::length)
      .def("rewind", &Stream::rewind)
      .def("state", state_of)
      .def("copy", copy_of, nb::rv_policy::take_ownership);
}

}  // namespace ferrule::python
