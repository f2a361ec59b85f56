#include "importers/onnx/operators/tree_tables.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ops/elementwise.h"
#include "ops/sources.h"
#include "ops/trees.h"

namespace ferrule::onnx {
namespace {

constexpr int64_t max_leaf_values = int64_t{1} << 28;

/// The roots whose leaves are combined, and how many targets those leaves have.
struct TreeGroups {
  std::vector<TreePositions> roots;
  int64_t width;

  int64_t largest() const { return std::ssize(std::ranges::max(roots, {}, &TreePositions::size)); }
};

/// In a boosted ensemble each tree votes for one target, so each target gets a group and a leaf needs only one value.
/// Otherwise there is one group, whose leaves have a value for every target.
TreeGroups group_trees(const Trees& trees, const TreePositions& order) {
  constexpr int32_t none = -1;
  constexpr int32_t several = -2;
  const auto merged = [](int32_t a, int32_t b) { return a == none ? b : b == none || a == b ? a : several; };
  TreePositions targets(trees.nodes.size(), none);
  for (const int32_t at : order) {
    const TreeNode& node = trees.nodes[at];
    if (node.is_leaf()) {
      for (const Vote& vote : trees.votes_of(node)) targets[at] = merged(targets[at], vote.target);
    } else {
      targets[at] = merged(targets[node.if_true], targets[node.if_false]);
    }
  }
  TreeGroups groups{std::vector<TreePositions>(trees.targets), 1};
  for (const int32_t root : trees.roots) {
    if (targets[root] == several) return {{trees.roots}, trees.targets};
    if (targets[root] != none) groups.roots[targets[root]].push_back(root);
  }
  // Groups are padded to one size, which must not be most of the work.
  const bool is_even = groups.largest() * trees.targets <= 4 * std::ssize(trees.roots) + trees.targets;
  return is_even ? groups : TreeGroups{{trees.roots}, trees.targets};
}

bool is_every_target_voted_for(const Trees& trees, const TreePositions& order, const TreeGroups& groups) {
  const auto is_complete = [&](int32_t at) {
    if (!trees.nodes[at].is_leaf()) return true;
    TreePositions targets;
    for (const Vote& vote : trees.votes_of(trees.nodes[at])) targets.push_back(vote.target);
    std::ranges::sort(targets);
    return std::unique(targets.begin(), targets.end()) - targets.begin() == groups.width;
  };
  return std::ranges::none_of(groups.roots, &TreePositions::empty) && std::ranges::all_of(order, is_complete);
}

/// Makes the inputs of `ops::TreeEnsemble` in the type `Real`. Each `add_` function returns the number of a node.
template <typename Real>
class TreeTables {
 public:
  TreeTables(const Trees& trees, loop::Operation combine)
      : trees_(trees),
        order_(children_first(trees)),
        groups_(group_trees(trees, order_)),
        numbers_(trees.nodes.size()),
        settings_{.combine = combine} {
    if (std::ranges::count_if(trees.nodes, &TreeNode::is_leaf) * groups_.width > max_leaf_values) {
      throw unsupported_error("its leaves times its targets are past the limit of {}", max_leaf_values);
    }
    add_leaf({});  // The first has no votes, and pads the groups.
    for (const int32_t at : order_) {
      if (trees.nodes[at].is_leaf()) numbers_[at] = add_leaf(trees.votes_of(trees.nodes[at]));
    }
    for (const int32_t at : order_) {
      if (!trees.nodes[at].is_leaf()) numbers_[at] = add_branch(trees.nodes[at]);
    }
  }

  Value apply_to(Value x) const {
    const int64_t size = std::max<int64_t>(groups_.largest(), 1);
    TreePositions roots(groups_.roots.size() * size);
    for (int64_t group = 0; group < std::ssize(groups_.roots); ++group) {
      std::ranges::transform(groups_.roots[group], roots.begin() + group * size,
                             [&](int32_t at) { return numbers_[at]; });
    }
    const auto table = [&](DType dtype, std::vector<int64_t> shape, const auto& elements) {
      const Tensor tensor = Tensor::allocate(dtype, std::move(shape));
      std::ranges::copy(std::as_bytes(std::span(elements)), tensor.mutable_data());
      return ops::constant(x.builder(), tensor);
    };
    const Value root_table = table(DType::I32, {std::ssize(groups_.roots), size}, roots);
    const Value splits = table(DType::I32, {std::ssize(splits_), ops::TreeEnsemble::split_fields}, splits_);
    const Value thresholds = table(x.dtype(), {std::ssize(splits_)}, thresholds_);
    const Value leaves = table(x.dtype(), {std::ssize(leaf_numbers_), groups_.width}, leaves_);
    return ops::tree_ensemble(settings_, x, root_table, splits, thresholds, leaves);
  }

 private:
  static constexpr Real infinity = std::numeric_limits<Real>::infinity();

  /// The numbers up to `last`, from the end of the range before, go to `node`.
  struct Range {
    Real last;
    int32_t node;
  };

  /// No number is at most NaN, just as none is below minus infinity.
  static Real just_below(Real x) {
    return x == -infinity ? std::numeric_limits<Real>::quiet_NaN() : std::nextafter(x, -infinity);
  }

  /// Equal leaves are kept once. A forest of fully grown classifiers has little more than one for each class.
  int32_t add_leaf(std::span<const Vote> votes) {
    using enum loop::Operation;
    const loop::Operation combine = settings_.combine;
    std::vector<Real> values(groups_.width, combine == Add ? 0 : combine == Min ? infinity : -infinity);
    for (const Vote& vote : votes) {
      Real& value = values[vote.target % groups_.width];
      const auto weight = static_cast<Real>(vote.weight);
      value = combine == Add ? value + weight : combine == Min ? std::min(value, weight) : std::max(value, weight);
    }
    std::string bits(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Real));
    const auto [leaf, is_new] = leaf_numbers_.try_emplace(std::move(bits), leaf_numbers_.size());
    if (is_new) leaves_.insert(leaves_.end(), values.begin(), values.end());
    return leaf->second;
  }

  int32_t add_split(int32_t feature, Real threshold, bool sends_nan_right, int32_t left, int32_t right) {
    if (left == right) return left;
    splits_.push_back({feature, sends_nan_right, left, right});
    thresholds_.push_back(threshold);
    return static_cast<int32_t>(leaf_numbers_.size() + splits_.size() - 1);
  }

  /// A binary search for the range that a number is in. NaN goes with the first.
  int32_t add_search(int32_t feature, std::span<const Range> ranges) {
    if (ranges.size() == 1) return ranges.front().node;
    const size_t half = ranges.size() / 2;
    const int32_t left = add_search(feature, ranges.first(half));
    return add_split(feature, ranges[half - 1].last, false, left, add_search(feature, ranges.subspan(half)));
  }

  int32_t add_membership(const TreeNode& branch, int32_t inside, int32_t outside, int32_t for_nan) {
    std::vector<Real> members;
    for (const double member : trees_.values_of(branch)) {
      if (!std::isnan(member)) members.push_back(static_cast<Real>(member));
    }
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());

    std::vector<Range> ranges;
    if (for_nan != outside) ranges.push_back({just_below(-infinity), for_nan});
    for (const Real member : members) ranges.insert(ranges.end(), {{just_below(member), outside}, {member, inside}});
    ranges.push_back({infinity, outside});
    return add_search(branch.feature, ranges);
  }

  int32_t add_branch(const TreeNode& branch) {
    using enum BranchMode;
    settings_.features = std::max<int64_t>(settings_.features, branch.feature + 1);
    const int32_t yes = numbers_[branch.if_true];
    const int32_t no = numbers_[branch.if_false];
    if (branch.mode == NotEqual) return add_membership(branch, no, yes, yes);
    if (branch.mode == Equal || branch.mode == Member) {
      return add_membership(branch, yes, no, branch.is_true_for_nan ? yes : no);
    }
    const auto value = static_cast<Real>(trees_.values_of(branch).front());
    const Real threshold = branch.mode == Less || branch.mode == GreaterEqual ? just_below(value) : value;
    // Any comparison with NaN is false, and such a threshold sends every number right.
    if (branch.mode == LessEqual || branch.mode == Less || std::isnan(value)) {
      return add_split(branch.feature, threshold, !branch.is_true_for_nan, yes, no);
    }
    return add_split(branch.feature, threshold, branch.is_true_for_nan, no, yes);
  }

  const Trees& trees_;
  TreePositions order_;
  TreeGroups groups_;
  TreePositions numbers_;  ///< What each of the file's nodes has become.
  ops::TreeEnsemble settings_;
  std::vector<ops::TreeEnsemble::Split> splits_;
  std::vector<Real> thresholds_;
  std::vector<Real> leaves_;
  std::unordered_map<std::string, int32_t> leaf_numbers_;
};

}  // namespace

Value combine_votes(const Trees& trees, loop::Operation combine, Value x) {
  return x.dtype() == DType::F64 ? TreeTables<double>(trees, combine).apply_to(x)
                                 : TreeTables<float>(trees, combine).apply_to(x);
}

Value has_votes(const Trees& trees, Value x) {
  const TreePositions order = children_first(trees);
  if (is_every_target_voted_for(trees, order, group_trees(trees, order))) return {};
  Trees counting = trees;
  for (Vote& vote : counting.votes) vote.weight = 1;
  return combine_votes(counting, loop::Operation::Add, x) > 0.0;
}

}  // namespace ferrule::onnx
