#include "importers/onnx/operators/tree_nodes.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "base/error.h"

namespace ferrule::onnx {
namespace {

/// A number for each node, which is the same for subtrees that are equal.
std::vector<int64_t> subtree_ids(const Trees& trees, const TreePositions& order) {
  std::vector<int64_t> ids(trees.nodes.size());
  std::map<std::vector<int64_t>, int64_t> known;
  for (const int32_t at : order) {
    const TreeNode& node = trees.nodes[at];
    std::vector<int64_t> key{static_cast<int64_t>(node.mode)};
    if (node.is_leaf()) {
      for (const Vote& vote : trees.votes_of(node))
        key.insert(key.end(), {vote.target, std::bit_cast<int64_t>(vote.weight)});
    } else {
      key.insert(key.end(), {node.feature, node.is_true_for_nan ? 1 : 0, ids[node.if_true], ids[node.if_false]});
      for (const double value : trees.values_of(node)) key.push_back(std::bit_cast<int64_t>(value));
    }
    ids[at] = known.try_emplace(std::move(key), known.size()).first->second;
  }
  return ids;
}

}  // namespace

TreePositions children_first(const Trees& trees) {
  enum class Mark : uint8_t { New, Open, Done };
  std::vector<Mark> marks(trees.nodes.size());
  TreePositions order;
  for (size_t tree = 0; tree < trees.roots.size(); ++tree) {
    for (TreePositions stack{trees.roots[tree]}; !stack.empty();) {
      const int32_t at = stack.back();
      const TreeNode& node = trees.nodes[at];
      if (marks[at] == Mark::New && !node.is_leaf()) {
        marks[at] = Mark::Open;
        for (const int32_t child : {node.if_true, node.if_false}) {
          if (marks[child] == Mark::Open) throw model_error("the tree at position {} has a cycle", tree);
          stack.push_back(child);
        }
        continue;
      }
      if (std::exchange(marks[at], Mark::Done) != Mark::Done) order.push_back(at);
      stack.pop_back();
    }
  }
  return order;
}

void merge_equality_chains(Trees& trees) {
  if (std::ranges::count(trees.nodes, BranchMode::Equal, &TreeNode::mode) == 0) return;
  const TreePositions order = children_first(trees);
  const std::vector<int64_t> ids = subtree_ids(trees, order);
  // Parents come first, and a node joins at most one chain, so the time is linear.
  std::vector<bool> is_merged(trees.nodes.size());
  for (auto at = order.rbegin(); at != order.rend(); ++at) {
    TreeNode& head = trees.nodes[*at];
    if (head.mode != BranchMode::Equal || is_merged[*at]) continue;
    std::vector<double> members{trees.values[head.first]};
    while (!is_merged[head.if_false]) {
      const TreeNode& next = trees.nodes[head.if_false];
      if (next.mode != BranchMode::Equal || next.feature != head.feature || ids[next.if_true] != ids[head.if_true])
        break;
      is_merged[head.if_false] = true;
      members.push_back(trees.values[next.first]);
      head.is_true_for_nan = head.is_true_for_nan || next.is_true_for_nan;
      head.if_false = next.if_false;
    }
    head.mode = BranchMode::Member;
    head.first = static_cast<int32_t>(trees.values.size());
    head.count = static_cast<int32_t>(members.size());
    trees.values.insert(trees.values.end(), members.begin(), members.end());
  }
}

}  // namespace ferrule::onnx
