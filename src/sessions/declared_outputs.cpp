#include "sessions/declared_outputs.h"

#include <algorithm>
#include <set>

namespace ferrule::sessions {
namespace {

using runtime::Axis;
using runtime::Port;

std::set<std::string> size_names(const std::vector<Port>& ports) {
  std::set<std::string> names;
  for (const Port& port : ports) {
    for (const Axis& axis : port.shape.value_or(std::vector<Axis>())) names.insert(axis.name);
  }
  return names;
}

void apply_declared(std::optional<std::vector<Axis>>& shape, const std::vector<DeclaredAxis>& declared,
                    const SessionOptions& options) {
  if (!shape || shape->size() != declared.size()) shape.emplace(declared.size());
  for (size_t i = 0; i < declared.size(); ++i) {
    Axis& axis = (*shape)[i];
    if (const std::optional<int64_t> size = declared[i].size ? declared[i].size : options.size_for(declared[i])) {
      axis = Axis::fixed(*size);
    } else if (!axis.is_fixed() && !declared[i].name.empty()) {
      axis.name = declared[i].name;
    }
  }
}

}  // namespace

std::vector<Port> outputs_as_declared(const runtime::Model& model, const onnx::Declaration& declared,
                                      const SessionOptions& options) {
  const std::set<std::string> known_names = size_names(model.inputs());
  std::vector<Port> ports = model.outputs();
  for (Port& port : ports) {
    for (size_t i = 0; port.shape && i < port.shape->size(); ++i) {
      if (std::string& name = (*port.shape)[i].name; !known_names.contains(name)) name.clear();
    }
    const auto claim = std::ranges::find(declared.outputs, port.name, &onnx::ValueInfo::name);
    if (claim != declared.outputs.end() && claim->shape) apply_declared(port.shape, *claim->shape, options);
  }
  return ports;
}

}  // namespace ferrule::sessions
