#include <algorithm>
#include <unordered_set>

#include "importers/common/common.h"
#include "ops/indexing.h"
#include "ops/require.h"

namespace ferrule {
namespace {

/// Walks from values back to the inputs, and meets each node once over all its walks.
class Ancestry {
 public:
  explicit Ancestry(int first_id) : first_id_(first_id) {}

  /// `step` returns the values to go on from.
  void walk(Values pending, FunctionRef<Values(const Node&)> step) {
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (!value || value.id() < first_id_ || value.producer() == nullptr) continue;
      if (!seen_.insert(value.producer()).second) continue;
      const Values next = step(*value.producer());
      pending.insert(pending.end(), next.begin(), next.end());
    }
  }

 private:
  int first_id_;
  std::unordered_set<const Node*> seen_;
};

Values operands_of(const Node& node) {
  Values operands = node.inputs;
  for (const Region& region : node.regions) {
    operands.insert(operands.end(), region.results.begin(), region.results.end());
  }
  return operands;
}

/// Whether the elements of its inputs, and not only their sizes, can make the node fail.
bool may_fail_on_data(const Node& node) {
  return node.op.as<ops::CheckIndices>() != nullptr || (node.op.form() == OpForm::Structural && !node.inputs.empty());
}

}  // namespace

void keep_checks_of_unread(const Values& used, const Values& results, int first_id) {
  Ancestry ancestry(first_id);
  ancestry.walk(results, [](const Node& node) { return operands_of(node); });

  std::vector<const Node*> unread;
  ancestry.walk(used, [&](const Node& node) -> Values {
    GraphBuilder& graph = node.output().builder();
    if (!graph.is_local(node.output())) return {};
    if (node.op.form() == OpForm::Composite) {
      // Its requirements are those of the nodes that it stands for.
      graph.set_origin(node.origin);
      return node.op.decompose(node.inputs);
    }
    unread.push_back(&node);
    return node.inputs;
  });

  // In the file's order, so that an error names the cause and not one of its consequences.
  std::ranges::sort(unread, {}, [](const Node* node) { return std::pair(node->origin, node->output().id()); });
  for (const Node* node : unread) {
    node->output().builder().set_origin(node->origin);
    if (may_fail_on_data(*node)) {
      ops::keep(node->output());
    } else {
      ops::keep_requirements(*node);
    }
  }
}

}  // namespace ferrule
