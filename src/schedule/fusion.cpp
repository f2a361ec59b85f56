#include "schedule/fusion.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/packed_matmul.h"
#include "ops/reduction.h"
#include "ops/require.h"
#include "ops/window.h"
#include "schedule/access.h"
#include "schedule/cuda/support.h"

// Nodes are visited from last to first, so a node's readers all have their groups when its turn comes. It then joins
// them, or becomes the root of a new group.
namespace ferrule {
namespace {

// Bounds a kernel's compile time and the depth of its expressions.
constexpr size_t max_group_nodes = 64;

struct Use {
  size_t group;
  Access access;
  bool operator==(const Use&) const = default;
};

struct Readers {
  std::vector<Use> uses;
  bool need_memory = false;
};

GroupKind kind_of_root(const Node& node, const ScheduleOptions& options) {
  if (node.op.form() == OpForm::Composite) {
    throw input_error("{} has no kernel of its own", node.op.name()).with_help("keep the pass \"decompose\"");
  }
  if (node.op.form() == OpForm::Structural) return GroupKind::Structural;
  if (node.op.form() == OpForm::Procedure) return GroupKind::Procedure;
  if (options.optimise && is_any<ops::Reshape, ops::Identity, ops::Require>(node)) return GroupKind::View;
  return is_reduction(node) ? GroupKind::Reduction : GroupKind::Elementwise;
}

/// Whether the node multiplies a reshaped value by one number, as PyTorch's export of an attention does its queries.
bool scales_a_view(const Node& node) {
  const auto* elementwise = node.op.as<ops::Elementwise>();
  if (elementwise == nullptr || elementwise->function != loop::Operation::Mul) return false;
  const Value factor = made_by<ops::Broadcast>(node.inputs[1]) ? node.inputs[1].producer()->inputs[0] : node.inputs[1];
  return made_by<ops::Reshape>(node.inputs[0]) != nullptr && product(factor.shape()).is(1);
}

/// Whether the node takes a broadcast value off one that has other readers, as a norm does its mean.
bool centres_a_shared_value(const Node& node) {
  const auto* elementwise = node.op.as<ops::Elementwise>();
  return elementwise != nullptr && elementwise->function == loop::Operation::Sub && node.inputs[0].uses() > 1 &&
         made_by<ops::Broadcast>(node.inputs[1]) != nullptr;
}

/// Whether the node would make a group that has both a product and a function that sends it to the host.
bool takes_product_to_host(const Node& node, const Group& group) {
  const auto is_product = [](const Node* any) { return is_any<ops::MatMul, ops::PackedMatMul, ops::Convolve>(*any); };
  const auto needs_host = [](const Node* any) {
    const auto* elementwise = any->op.as<ops::Elementwise>();
    return elementwise != nullptr && cuda::needs_c_library(elementwise->function, any->output().dtype());
  };
  if (is_product(&node)) return std::ranges::any_of(group.nodes, needs_host);
  return group.anchor != nullptr && is_product(group.anchor) && needs_host(&node);
}

class Fuser {
 public:
  Fuser(const Target& target, const ScheduleOptions& options) : options_(options), is_for_gpu_(has_gpu(target)) {}

  std::vector<Group> run(const Region& region) {
    for (const Value result : region.results) readers_[result.id()].need_memory = true;
    for (const auto& node : region.nodes) note_row_work(*node);
    for (const auto& node : region.nodes) note_activation(*node);
    for (const auto& node : region.nodes) note_scaling(*node);
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) place(**node);
    for (Group& group : groups_) std::ranges::reverse(group.nodes);
    if (!is_for_gpu_) {  // A GPU has no generator for it.
      for (Group& group : groups_) merge_attention(group);
    }
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  // Until `run` turns the lists around, the root comes first.
  static const Node& root_of(const Group& group) { return *group.nodes.front(); }

  void note_row_work(const Node& node) {
    const auto continues = [&](Value input) { return row_work_.contains(input.producer()) && input.uses() == 1; };
    const bool keeps_rows = is_lanewise(node) || is_any<ops::Broadcast>(node);
    if (reduces_last_axis(node) || (keeps_rows && std::ranges::any_of(node.inputs, continues))) row_work_.insert(&node);
  }

  void note_activation(const Node& node) {
    const auto continues = [&](Value input) {
      const Node* producer = input.producer();
      return producer != nullptr && (is_any<ops::Convolve>(*producer) || activations_.contains(producer));
    };
    if (is_lanewise(node) && std::ranges::any_of(node.inputs, continues)) activations_.insert(&node);
  }

  void note_scaling(const Node& node) {
    const auto continues = [&](Value input) {
      const Node* producer = input.producer();
      const bool is_sum = producer != nullptr && is_any<ops::MatMul>(*producer) && input.dtype() == DType::I32;
      return is_sum || (scalings_.contains(producer) && input.uses() == 1);
    };
    if (is_lanewise(node) && std::ranges::any_of(node.inputs, continues)) scalings_.insert(&node);
  }

  void place(const Node& node) {
    if (node.op.form() == OpForm::Formula && can_join_readers(node)) {
      const std::vector<Use> uses = readers_[node.output().id()].uses;
      for (const Use& use : uses) join(node, use);
      return;
    }
    const GroupKind kind = kind_of_root(node, options_);
    groups_.push_back({kind, {&node}, kind == GroupKind::Reduction ? &node : nullptr});
    if (kind == GroupKind::Structural || kind == GroupKind::View || !options_.optimise || !options_.fuse) {
      keep_inputs_in_memory(node);
    } else {
      record_inputs(node, {groups_.size() - 1, kind == GroupKind::Procedure ? Access::Repeated : Access::Aligned});
    }
  }

  bool can_join_readers(const Node& node) {
    const auto& [uses, need_memory] = readers_[node.output().id()];
    const auto is_full = [&](const Use& use) { return groups_[use.group].nodes.size() >= max_group_nodes; };
    if (need_memory || uses.empty() || std::ranges::any_of(uses, is_full)) return false;
    if (reads_across_rows(node))
      return std::ranges::none_of(uses, [&](const Use& use) { return cannot_read_across(use); });
    if (is_free(node)) return true;
    // Repeating it costs a GPU less than the launch that it would otherwise be.
    if (is_for_gpu_ && uses.size() == 1 && scales_a_view(node)) return true;
    // Its operand lies in memory for the sums over an image anyway, and subtracting again costs less than a copy.
    if (centres_a_shared_value(node) && feeds_reduce_and_others(uses)) return true;
    if (uses.size() > 1 || uses[0].access == Access::Repeated) return false;

    const Group& group = groups_[uses[0].group];
    const Access access = uses[0].access;
    if (is_for_gpu_ && takes_product_to_host(node, group)) return false;
    if (is_row_reduction(node, group, access)) return true;
    // Unless the convolution can follow, its bytes are what goes to memory, rather than its wide sums.
    if (is_requantisation(node)) {
      return access == Access::Aligned && group.kind == GroupKind::Elementwise &&
             std::none_of(group.nodes.begin() + 1, group.nodes.end(),
                          [&](const Node* other) { return is_requantisation(*other); });
    }
    if (is_reduction(node)) return access == Access::Aligned && group.kind == GroupKind::Elementwise;
    // The end of a softmax or a norm is better off leading a group that takes the rest of it.
    if (access == Access::Once && row_work_.contains(&node) && !node.output().dim(-1).is(1)) return false;
    // So is the scaling of an integer matmul's sums.
    if (access == Access::Once && scalings_.contains(&node)) return false;
    // Likewise, a convolution's activation goes with it and not with a change of layout that follows.
    if (access == Access::Once && activations_.contains(&node) && is_any<ops::Transpose>(*group.nodes.back()))
      return false;
    // On their own these cost nothing, or copy whole runs.
    return !is_any<ops::Reshape, ops::Concat>(node);
  }

  /// Whether a `reduce` is one of several readers, each of which reads an element once.
  bool feeds_reduce_and_others(const std::vector<Use>& uses) const {
    const auto is_sum = [&](const Use& use) {
      const Group& group = groups_[use.group];
      return group.kind == GroupKind::Reduction && is_any<ops::Reduce>(*group.anchor) && use.access == Access::Once;
    };
    const auto reads_once = [&](const Use& use) { return use.access == Access::Aligned || use.access == Access::Once; };
    return uses.size() > 1 && std::ranges::any_of(uses, is_sum) && std::ranges::all_of(uses, reads_once);
  }

  bool is_requantisation(const Node& node) const {
    return is_any<ops::Cast>(node) && is_integer(node.output().dtype()) && bytes_of(node.output().dtype()) == 1 &&
           activations_.contains(&node);
  }

  /// Reading across memory lane by lane is bearable once. Products take any strides, or rearrange their operands.
  bool cannot_read_across(const Use& use) const {
    const Group& group = groups_[use.group];
    return group.kind == GroupKind::Rows || (use.access == Access::Repeated && group.anchor == nullptr);
  }

  static bool is_row_reduction(const Node& node, const Group& group, Access access) {
    return reduces_last_axis(node) && access == Access::PerRow && group.anchor == nullptr &&
           same(node.inputs[0].shape(), root_of(group).output().shape());
  }

  void join(const Node& node, const Use& use) {
    Group& group = groups_[use.group];
    if (group.nodes.back() != &node) group.nodes.push_back(&node);
    if (is_row_reduction(node, group, use.access)) {
      group.kind = GroupKind::Rows;
      return record(node.inputs[0], {use.group, Access::Aligned});
    }
    if (is_reduction(node)) {
      group.kind = GroupKind::Reduction;
      group.anchor = &node;
    }
    record_inputs(node, use);
  }

  void record_inputs(const Node& node, const Use& use) {
    // A square reads one element twice, which repeats no work.
    const bool is_square = is_lanewise(node) && node.inputs.size() == 2 && node.inputs[0] == node.inputs[1];
    for (const Value input : std::span(node.inputs).subspan(is_square ? 1 : 0))
      record(input, {use.group, access_to(input, node, use.access)});
  }

  void record(Value value, const Use& use) {
    std::vector<Use>& uses = readers_[value.id()].uses;
    // A group's uses are recorded close together, and a constant may have thousands, so only the last are searched.
    const auto latest = std::span(uses).last(std::min<size_t>(uses.size(), 4));
    if (std::ranges::count(latest, use) == 0) return uses.push_back(use);
    // Two readers that each want it once, at positions of their own, repeat work between them.
    if (use.access == Access::Once) record(value, {use.group, Access::Repeated});
  }

  /// The group that alone reads `value`, and in one way.
  Group* only_reader(Value value, Access access) {
    const auto& [uses, need_memory] = readers_[value.id()];
    return need_memory || uses.size() != 1 || uses[0].access != access ? nullptr : &groups_[uses[0].group];
  }

  /// If `first` begins the three groups of an attention, the last of them takes over the other two.
  void merge_attention(Group& first) {
    if (first.kind != GroupKind::Reduction || first.anchor != &first.root()) return;
    Group* rows = only_reader(first.root().output(), Access::Aligned);
    if (rows == nullptr || rows->kind != GroupKind::Rows) return;
    const Value weights = rows->root().output();
    Group* last = only_reader(weights, Access::Repeated);
    if (last == nullptr || last->kind != GroupKind::Reduction || !is_attention(first.root(), weights, *last->anchor))
      return;

    last->kind = GroupKind::Attention;
    last->scores = first.anchor;
    for (Group* stage : {&first, rows}) {
      last->nodes.insert(last->nodes.end(), stage->nodes.begin(), stage->nodes.end());
      *stage = {GroupKind::Structural};
    }
    std::ranges::sort(last->nodes, {}, [](const Node* node) { return node->output().id(); });
    last->nodes.erase(std::unique(last->nodes.begin(), last->nodes.end()), last->nodes.end());
  }

  void keep_inputs_in_memory(const Node& node) {
    for (const Value input : node.inputs) readers_[input.id()].need_memory = true;
    for (const Region& inner : node.regions) {
      for (const Value result : inner.results) readers_[result.id()].need_memory = true;
      for (const auto& inner_node : inner.nodes) keep_inputs_in_memory(*inner_node);
    }
  }

  const ScheduleOptions& options_;
  const bool is_for_gpu_;
  std::vector<Group> groups_;
  std::unordered_map<int, Readers> readers_;
  std::unordered_set<const Node*> row_work_;     // Reductions along the last axis, and what only applies their results.
  std::unordered_set<const Node*> activations_;  ///< The lanewise work that follows a convolution.
  std::unordered_set<const Node*> scalings_;     ///< And that which follows an integer matmul.
};

}  // namespace

std::vector<Group> fuse(const Region& region, const Target& target, const ScheduleOptions& options) {
  return Fuser(target, options).run(region);
}

}  // namespace ferrule
