#include "importers/aten/model.h"

#include <algorithm>

#include "base/error.h"
#include "graph/type.h"

namespace ferrule::aten {
namespace {

bool is_dense_in_order(const TensorMeta& meta, const Axes& order) {
  int64_t expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const std::optional<int64_t> size = meta.sizes[*axis].value;
    const std::optional<int64_t> stride = meta.strides[*axis].value;
    if (size == 1) continue;
    if (size == 0 || !stride) return true;
    if (*stride != expected) return false;
    if (!size || __builtin_mul_overflow(expected, *size, &expected)) return true;
  }
  return true;
}

}  // namespace

bool TensorMeta::is_contiguous() const { return is_dense_in_order(*this, all_axes(std::ssize(sizes))); }

std::optional<Axes> TensorMeta::memory_order() const {
  Axes order = all_axes(std::ssize(sizes));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return strides[axis].value.value_or(INT64_MAX); });
  return is_dense_in_order(*this, order) ? std::optional(order) : std::nullopt;
}

size_t Node::first_operand() const {
  return std::ranges::find_if(arguments, [](const Argument& each) { return !each.items.empty(); }) - arguments.begin();
}

const TensorMeta& Graph::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw model_error("\"{}\" has no declared type", name);
  if (!found->second.unsupported.empty()) throw unsupported_error("\"{}\" is {}", name, found->second.unsupported);
  return found->second;
}

std::vector<const Node*> all_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) {
    for (const Argument& argument : node.arguments) {
      if (argument.graph) std::ranges::copy(all_nodes(*argument.graph), std::back_inserter(nodes));
    }
    nodes.push_back(&node);
  }
  return nodes;
}

}  // namespace ferrule::aten
