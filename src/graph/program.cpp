#include "graph/program.h"

#include <algorithm>

namespace ferrule {

std::string ProgramInfo::describe(const Origin& origin) const {
  if (origin.empty()) return {};
  const SourceNode& source = sources[origin.front()];
  if (source.name.empty()) return fmt::format("{} (node {})", source.op, origin.front());
  return fmt::format("{} \"{}\"", source.op, source.name);
}

void for_each_node(const Region& region, FunctionRef<void(const Node&)> visitor) {
  for (const auto& node : region.nodes) {
    visitor(*node);
    for (const Region& inner : node->regions) for_each_node(inner, visitor);
  }
}

bool has_node(const Region& region, FunctionRef<bool(const Node&)> is_wanted) {
  bool is_found = false;
  for_each_node(region, [&](const Node& node) { is_found = is_found || is_wanted(node); });
  return is_found;
}

void for_each_dim(const Node& node, FunctionRef<void(const Dim&)> visitor) {
  const auto visit_all = [&](const Shape& dims) { std::ranges::for_each(dims, visitor); };
  for (const Value input : node.inputs) visit_all(input.shape());
  for (const Value output : node.outputs) visit_all(output.shape());
  for (const Requirement& requirement : node.requirements) {
    visitor(requirement.condition);
    visit_all(requirement.values);
  }
  for (const auto& [name, value] : node.op.attributes()) {
    if (const Dim* dim = std::get_if<Dim>(&value); dim != nullptr && dim->defined()) visitor(*dim);
    if (const Shape* shape = std::get_if<Shape>(&value)) visit_all(*shape);
  }
}

}  // namespace ferrule
