#include "importers/onnx/operators/tree_attributes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

namespace ferrule::onnx {
namespace {

constexpr int64_t max_tree_entries = int64_t{1} << 28;
constexpr int64_t max_tree_targets = int64_t{1} << 20;

std::vector<double> numbers_in(const NodeContext& node, std::string_view name) {
  const Tensor tensor = node.tensor(name);
  if (tensor.dtype() == DType::String) throw model_error("{} must hold numbers", name);
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.at(i).real();
  return numbers;
}

template <typename T>
std::vector<T> of_length(std::vector<T> list, size_t length, std::string_view name) {
  if (list.size() != length) throw model_error("{} has {} entries, and needs {}", name, list.size(), length);
  if (length > max_tree_entries) throw unsupported_error("{} is past the limit of {} entries", name, max_tree_entries);
  return list;
}

std::vector<int64_t> id_list(const NodeContext& node, const std::string& name, size_t length) {
  return of_length(node.integers(name), length, name);
}

int32_t checked_position(int64_t position, int64_t count, std::string_view name) {
  if (position < 0 || position >= count) {
    throw model_error("{} has the entry {}, which is not from 0 to {}", name, position, count - 1);
  }
  return static_cast<int32_t>(position);
}

/// With what all the operators say alike of their nodes. The nodes have these modes, and a threshold each.
Trees start_trees(const NodeContext& node, int64_t targets, const std::vector<BranchMode>& modes) {
  if (targets < 1) throw model_error("it needs at least one target or class");
  if (targets > max_tree_targets)
    throw unsupported_error("it has {} targets, and the limit is {}", targets, max_tree_targets);
  const std::vector<int64_t> features = id_list(node, "nodes_featureids", modes.size());
  const std::vector<int64_t> tracks_true = node.integers("nodes_missing_value_tracks_true");
  if (!tracks_true.empty()) of_length(tracks_true, modes.size(), "nodes_missing_value_tracks_true");

  Trees trees{.targets = targets, .nodes = std::vector<TreeNode>(modes.size())};
  for (int32_t i = 0; i < std::ssize(modes); ++i) {
    if (modes[i] == BranchMode::Leaf) continue;
    trees.nodes[i] = {.mode = modes[i],
                      .is_true_for_nan = !tracks_true.empty() && tracks_true[i] != 0,
                      .feature = checked_position(features[i], INT32_MAX, "nodes_featureids"),
                      .first = i,
                      .count = 1};
  }
  return trees;
}

BranchMode mode_named(const std::string& name) {
  using enum BranchMode;
  static constexpr auto modes = std::to_array<std::pair<std::string_view, BranchMode>>({
      {"LEAF", Leaf},
      {"BRANCH_LEQ", LessEqual},
      {"BRANCH_LT", Less},
      {"BRANCH_GTE", GreaterEqual},
      {"BRANCH_GT", Greater},
      {"BRANCH_EQ", Equal},
      {"BRANCH_NEQ", NotEqual},
  });
  for (const auto& [known, mode] : modes) {
    if (name == known) return mode;
  }
  throw model_error("nodes_modes has the unknown mode \"{}\"", name);
}

/// Finds the position of a node from the ids of its tree and of itself.
class NodeIds {
 public:
  NodeIds(const std::vector<int64_t>& trees, const std::vector<int64_t>& nodes) {
    for (int32_t i = 0; i < std::ssize(trees); ++i) entries_.push_back({{trees[i], nodes[i]}, i});
    std::ranges::stable_sort(entries_, {}, &Entry::id);
    if (const auto twin = std::ranges::adjacent_find(entries_, {}, &Entry::id); twin != entries_.end()) {
      throw model_error("tree {} has two nodes with the id {}", twin->id.first, twin->id.second);
    }
  }

  int32_t find(int64_t tree, int64_t node, std::string_view name) const {
    const Id id{tree, node};
    const auto found = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
    if (found == entries_.end() || found->id != id) {
      throw model_error("{} names node {} of tree {}, and there is none", name, node, tree);
    }
    return found->position;
  }

 private:
  using Id = std::pair<int64_t, int64_t>;
  struct Entry {
    Id id;
    int32_t position;
  };

  std::vector<Entry> entries_;
};

void read_votes_by_id(const NodeContext& node, const std::string& prefix, const NodeIds& ids, Trees& trees) {
  const size_t count = node.integers(prefix + "_ids").size();
  const std::vector<int64_t> targets = id_list(node, prefix + "_ids", count);
  const std::vector<int64_t> tree_ids = id_list(node, prefix + "_treeids", count);
  const std::vector<int64_t> node_ids = id_list(node, prefix + "_nodeids", count);
  const std::vector<double> weights = of_length(reals_or_tensor(node, prefix + "_weights"), count, prefix + "_weights");

  const std::string target_name = prefix + "_ids";
  const std::string node_name = prefix + "_nodeids";
  std::vector<std::pair<int32_t, Vote>> votes;
  for (size_t i = 0; i < count; ++i) {
    const int32_t position = ids.find(tree_ids[i], node_ids[i], node_name);
    // Old releases of onnxmltools give weights to branches too, and ONNX Runtime passes over those.
    if (!trees.nodes[position].is_leaf()) continue;
    votes.push_back({position, {checked_position(targets[i], trees.targets, target_name), weights[i]}});
  }
  std::ranges::stable_sort(votes, {}, &std::pair<int32_t, Vote>::first);
  for (const auto& [position, vote] : votes) {
    TreeNode& leaf = trees.nodes[position];
    if (leaf.count++ == 0) leaf.first = static_cast<int32_t>(trees.votes.size());
    trees.votes.push_back(vote);
  }
}

/// The sets follow one another in the order of their nodes, and each ends with a NaN.
void read_sets(const NodeContext& node, Trees& trees) {
  auto next = std::ssize(trees.values);
  if (node.has("membership_values")) {
    const std::vector<double> members = numbers_in(node, "membership_values");
    std::ranges::copy(of_length(members, members.size(), "membership_values"), std::back_inserter(trees.values));
  }
  for (TreeNode& branch : trees.nodes) {
    if (branch.mode != BranchMode::Member) continue;
    if (next >= std::ssize(trees.values)) throw model_error("membership_values has fewer sets than the nodes need");
    const auto first = trees.values.begin() + next;
    const auto end = std::find_if(first, trees.values.end(), [](double x) { return std::isnan(x); });
    branch.first = static_cast<int32_t>(next);
    branch.count = static_cast<int32_t>(end - first);
    next += branch.count + 1;
  }
}

}  // namespace

std::vector<double> reals_or_tensor(const NodeContext& node, const std::string& name) {
  const std::vector<float> reals = node.reals(name);
  if (!node.has(name + "_as_tensor")) return {reals.begin(), reals.end()};
  if (!reals.empty()) throw model_error("it has both {0} and {0}_as_tensor", name);
  return numbers_in(node, name + "_as_tensor");
}

Trees read_trees_by_id(const NodeContext& node, const std::string& prefix, int64_t targets) {
  std::vector<BranchMode> modes;
  std::ranges::transform(node.texts("nodes_modes"), std::back_inserter(modes), mode_named);
  Trees trees = start_trees(node, targets, modes);
  trees.values = of_length(reals_or_tensor(node, "nodes_values"), modes.size(), "nodes_values");

  const std::vector<int64_t> tree_ids = id_list(node, "nodes_treeids", modes.size());
  const std::vector<int64_t> if_true = id_list(node, "nodes_truenodeids", modes.size());
  const std::vector<int64_t> if_false = id_list(node, "nodes_falsenodeids", modes.size());
  const NodeIds ids(tree_ids, id_list(node, "nodes_nodeids", modes.size()));
  std::unordered_set<int64_t> started;
  for (int32_t i = 0; i < std::ssize(modes); ++i) {
    // A tree's root is the first of its nodes, whatever its id.
    if (started.insert(tree_ids[i]).second) trees.roots.push_back(i);
    if (trees.nodes[i].is_leaf()) continue;
    trees.nodes[i].if_true = ids.find(tree_ids[i], if_true[i], "nodes_truenodeids");
    trees.nodes[i].if_false = ids.find(tree_ids[i], if_false[i], "nodes_falsenodeids");
  }
  read_votes_by_id(node, prefix, ids, trees);
  merge_equality_chains(trees);
  return trees;
}

Trees read_trees_by_position(const NodeContext& node) {
  std::vector<BranchMode> modes;
  for (const double mode : numbers_in(node, "nodes_modes")) {
    if (!(mode >= 0 && mode < static_cast<int>(BranchMode::Leaf)))
      throw model_error("nodes_modes has the unknown mode {}", mode);
    modes.push_back(static_cast<BranchMode>(mode));
  }
  const auto branches = static_cast<int32_t>(modes.size());
  Trees trees = start_trees(node, node.integer("n_targets"), modes);
  trees.values = of_length(numbers_in(node, "nodes_splits"), branches, "nodes_splits");
  read_sets(node, trees);

  const std::vector<double> weights = numbers_in(node, "leaf_weights");
  const std::vector<int64_t> targets = id_list(node, "leaf_targetids", weights.size());
  for (int32_t i = 0; i < std::ssize(weights); ++i) {
    trees.nodes.push_back({.first = i, .count = 1});
    trees.votes.push_back({checked_position(targets[i], trees.targets, "leaf_targetids"), weights[i]});
  }

  const auto link = [&](int32_t TreeNode::* child, const std::string& name, const std::string& flags) {
    const std::vector<int64_t> positions = id_list(node, name, branches);
    const std::vector<int64_t> are_leaves = id_list(node, flags, branches);
    for (int32_t i = 0; i < branches; ++i) {
      trees.nodes[i].*child = are_leaves[i] != 0 ? branches + checked_position(positions[i], std::ssize(weights), name)
                                                 : checked_position(positions[i], branches, name);
    }
  };
  link(&TreeNode::if_true, "nodes_truenodeids", "nodes_trueleafs");
  link(&TreeNode::if_false, "nodes_falsenodeids", "nodes_falseleafs");
  for (const int64_t root : node.integers("tree_roots")) {
    trees.roots.push_back(checked_position(root, branches, "tree_roots"));
  }
  return trees;
}

}  // namespace ferrule::onnx
