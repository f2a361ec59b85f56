#pragma once

#include <span>
#include <vector>

#include "importers/onnx/node_context.h"

/// The trees of all three ensemble operators, read from their attributes into one form.
namespace ferrule::onnx {

/// In the order of TreeEnsemble's `nodes_modes`.
enum class BranchMode : uint8_t { LessEqual, Less, GreaterEqual, Greater, Equal, NotEqual, Member, Leaf };

struct TreeNode {
  BranchMode mode = BranchMode::Leaf;
  bool is_true_for_nan = false;
  int32_t feature = 0;
  int32_t if_true = 0;  ///< A position among the nodes.
  int32_t if_false = 0;
  /// A branch has this run of `values`: its threshold, or the members of its set. A leaf has this run of `votes`.
  int32_t first = 0;
  int32_t count = 0;

  bool is_leaf() const { return mode == BranchMode::Leaf; }
};

struct Vote {
  int32_t target;
  double weight;
};

/// Every position in it is in range, but its nodes may form a cycle.
struct Trees {
  int64_t targets = 0;
  std::vector<int32_t> roots;
  std::vector<TreeNode> nodes;
  std::vector<double> values;
  std::vector<Vote> votes;

  std::span<const double> values_of(const TreeNode& branch) const {
    return std::span(values).subspan(branch.first, branch.count);
  }
  std::span<const Vote> votes_of(const TreeNode& leaf) const {
    return std::span(votes).subspan(leaf.first, leaf.count);
  }
};

/// A list of floats, or the same from the attribute NAME_as_tensor. It is empty if there is neither.
std::vector<double> reals_or_tensor(const NodeContext& node, const std::string& name);

/// From TreeEnsembleClassifier or TreeEnsembleRegressor, whose votes have the `prefix` "class" or "target".
Trees read_trees_by_id(const NodeContext& node, const std::string& prefix, int64_t targets);
/// From TreeEnsemble.
Trees read_trees_by_position(const NodeContext& node);

}  // namespace ferrule::onnx
