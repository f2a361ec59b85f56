#include "driver/interface.h"

#include <algorithm>

#include "loop/printer.h"
#include "loop/simplify.h"

namespace ferrule::driver {
namespace {

using runtime::Axis;
using runtime::Port;

Axis axis_of(const Dim& dim) {
  if (const std::optional<int64_t> size = dim.integer()) return Axis::fixed(*size);
  if (!is_symbol(dim)) return {.name = loop::to_string(dim), .typical = loop::estimate(dim)};
  return {dim->bounds.min, dim->bounds.max, dim->name, dim->typical};
}

std::vector<Axis> axes_of(const Shape& shape) {
  std::vector<Axis> axes;
  for (const Dim& dim : shape) axes.push_back(axis_of(dim));
  return axes;
}

Port port_of(const DeclaredPort& declared) {
  Port port{declared.name,        declared.dtype,       std::nullopt,      declared.is_sequence,
            declared.is_optional, declared.has_default, declared.key_dtype};
  if (!declared.shape) return port;
  port.shape.emplace();
  for (const DeclaredAxis& axis : *declared.shape) {
    port.shape->push_back(axis.size ? Axis::fixed(*axis.size) : Axis{.name = axis.name});
  }
  return port;
}

void constrain(Port& port, std::span<const std::optional<SizeRange>> ranges) {
  if (!port.shape) port.shape.emplace(ranges.size());
  if (port.shape->size() != ranges.size()) {
    throw input_error("shapes: the input \"{}\" is {}, and {} axes were given", port.name, type_text(port),
                      ranges.size());
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!ranges[i]) continue;
    Axis& axis = (*port.shape)[i];
    if (ranges[i]->max < axis.min || axis.max < ranges[i]->min) {
      throw input_error("shapes: the input \"{}\" is {}, so axis {} can have no other size", port.name, type_text(port),
                        i);
    }
    axis.min = std::max(axis.min, ranges[i]->min);
    axis.max = std::min(axis.max, ranges[i]->max);
    axis.typical = std::clamp(ranges[i]->typical.value_or(axis.typical), axis.min, axis.max);
  }
}

/// The symbols met so far, each with the input and axis that gives it its value.
using Bindings = std::map<uint64_t, std::pair<size_t, size_t>>;

void add_shape_guards(std::vector<runtime::Guard>& guards, size_t input, const Shape& shape, Bindings& bindings) {
  guards.emplace_back(runtime::FitsShape{input, axes_of(shape)});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_symbol(shape[axis])) continue;
    const auto [first, is_new] = bindings.try_emplace(shape[axis]->id, input, axis);
    if (!is_new) guards.emplace_back(runtime::EqualSizes{input, axis, first->second.first, first->second.second});
  }
}

}  // namespace

std::vector<Port> input_ports(const ImportedModel& model, const Options& options) {
  std::vector<Port> ports;
  for (const DeclaredPort& declared : model.inputs) ports.push_back(port_of(declared));
  for (const Value input : model.program ? model.program->inputs() : Values()) {
    Port& port = ports[find_input(ports, input.name())];
    if (!port.is_tensor() || !port.shape || port.shape->size() != input.shape().size()) continue;
    for (int64_t axis = 0; axis < input.rank(); ++axis) (*port.shape)[axis].typical = loop::estimate(input.dim(axis));
  }
  for (const auto& [name, ranges] : options.shapes) constrain(ports[find_input(ports, name)], ranges);
  return ports;
}

std::vector<Port> output_ports(const Program& program, std::span<const DeclaredPort> declared) {
  std::vector<Port> ports;
  for (size_t i = 0; i < program.outputs().size(); ++i) {
    const Value output = program.outputs()[i];
    ports.push_back({program.output_names()[i], output.dtype(), axes_of(output.shape())});
    const auto claim = std::ranges::find(declared, ports.back().name, &DeclaredPort::name);
    if (claim == declared.end()) continue;
    if (!claim->is_tensor()) {
      ports.back() = port_of(*claim);
    } else if (output.dtype() == DType::Handle) {
      ports.back() = {claim->name, claim->dtype};  // A tensor whose rank is decided at run time.
    } else if (claim->shape && std::ssize(*claim->shape) == output.rank()) {
      // The file's name for a size says more to its user than a formula does.
      for (int64_t axis = 0; axis < output.rank(); ++axis) {
        const DeclaredAxis& claimed = (*claim->shape)[axis];
        if (!claimed.size) (*ports.back().shape)[axis].name = claimed.name;
      }
    }
  }
  return ports;
}

std::vector<Port> declared_output_ports(const ImportedModel& model, const Options& options) {
  std::vector<Port> ports;
  if (!options.fetch) {
    for (const DeclaredPort& declared : model.outputs) ports.push_back(port_of(declared));
    return ports;
  }
  for (const std::string& name : *options.fetch) {
    const auto declared = std::ranges::find(model.outputs, name, &DeclaredPort::name);
    ports.push_back(declared != model.outputs.end() ? port_of(*declared) : Port{name, DType::Handle});
  }
  return ports;
}

std::vector<runtime::Guard> guards_of(const ImportedModel& model, std::span<const Port> ports) {
  std::vector<runtime::Guard> guards;
  std::vector<bool> is_read(ports.size());
  for (const auto& [name, value] : model.assumed_values) {
    const size_t place = find_input(ports, name);
    is_read[place] = true;
    guards.emplace_back(runtime::HasValue{place, value.copy()});
  }
  Bindings bindings;
  for (const Value input : model.program->inputs()) {
    const size_t place = find_input(ports, input.name());
    is_read[place] = true;
    if (ports[place].has_default) guards.emplace_back(runtime::IsGiven{place, true});
    if (ports[place].is_tensor()) add_shape_guards(guards, place, input.shape(), bindings);
  }
  for (size_t place = 0; place < ports.size(); ++place) {
    if (ports[place].has_default && !is_read[place]) guards.emplace_back(runtime::IsGiven{place, false});
  }
  return guards;
}

}  // namespace ferrule::driver
