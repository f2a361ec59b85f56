#include "importers/onnx/specialisation.h"

#include <algorithm>

#include "graph/contents.h"
#include "graph/program.h"
#include "loop/traverse.h"

namespace ferrule::onnx {

/// The way from a number back to the inputs.
struct Specialisation::Trace {
  Values pending;
  std::set<int> seen;
  std::set<std::string> values;
  std::set<InputAxis> axes;
  bool needs_kernels = false;  ///< Whether the way leads through something that is not computed on import.
};

void Specialisation::start_program() {
  inputs_.clear();
  input_axes_.clear();
  sources_.clear();
}

void Specialisation::follow(const Dim& size, Trace& trace) const {
  for (const Dim& symbol : loop::variables_in(size)) {
    if (input_axes_.contains(symbol->id)) {
      trace.axes.insert(input_axes_.at(symbol->id));
    } else if (sources_.contains(symbol->id)) {
      trace.pending.push_back(sources_.at(symbol->id));
    } else {
      trace.needs_kernels = true;
    }
  }
}

void Specialisation::follow(Value value, Trace& trace) const {
  if (value.constant() || !trace.seen.insert(value.id()).second) return;
  const auto follow_size = [&](const Dim& size) { follow(size, trace); };
  const Node* producer = value.producer();
  if (value.contents()) {
    std::ranges::for_each(*value.contents(), follow_size);
  } else if (fixed_sizes(value.shape()) && !can_track_contents(value.type())) {
    trace.needs_kernels = true;
  } else if (producer != nullptr) {
    trace.needs_kernels |= !producer->regions.empty();
    trace.pending.insert(trace.pending.end(), producer->inputs.begin(), producer->inputs.end());
    for_each_dim(*producer, follow_size);
  } else if (inputs_.contains(value.id())) {
    trace.values.insert(value.name());
  } else {
    trace.needs_kernels = true;
  }
}

void Specialisation::demand(Value value, std::string_view what) { demand(Trace{.pending = {value}}, what); }

void Specialisation::demand(const Dim& size, std::string_view what) {
  Trace trace;
  follow(size, trace);
  demand(std::move(trace), what);
}

void Specialisation::demand(Trace trace, std::string_view what) {
  for (size_t i = 0; i < trace.pending.size(); ++i) follow(trace.pending[i], trace);
  std::erase_if(trace.axes, [&](const InputAxis& axis) { return size_of(axis) == Size::Exact; });
  if (trace.needs_kernels || (trace.values.empty() && trace.axes.empty())) {
    throw unsupported_error("{} must be known when compiling, but can only be found by running the model", what)
        .with_help("make that a constant or an input of the model");
  }
  if (!trace.values.empty()) {
    values_.insert(trace.values.begin(), trace.values.end());
    throw MustSpecialise{fmt::format("the value of the input \"{}\" decides {}", *trace.values.begin(), what)};
  }
  for (const InputAxis& axis : trace.axes) sizes_[axis] = size_of(axis) == Size::Nothing ? Size::Class : Size::Exact;
  const auto& [input, axis] = *trace.axes.begin();
  throw MustSpecialise{fmt::format("the size of axis {} of the input \"{}\" decides {}", axis, input, what)};
}

}  // namespace ferrule::onnx
