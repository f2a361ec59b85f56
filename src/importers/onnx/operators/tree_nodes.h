#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// The one form that the trees of all three ensemble operators are read into.
namespace ferrule::onnx {

using TreePositions = std::vector<int32_t>;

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
  TreePositions roots;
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

/// The nodes that the roots lead to, tree by tree, and each after its children. Throws if there is a cycle.
TreePositions children_first(const Trees& trees);

/// The older operators have no sets, so LightGBM's categorical split is exported as a chain of tests of equality, each
/// with a copy of the same subtree. This makes each such chain one test of membership again.
void merge_equality_chains(Trees& trees);

}  // namespace ferrule::onnx
