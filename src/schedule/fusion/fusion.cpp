#include "schedule/fusion/fusion.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/require.h"
#include "ops/window.h"
#include "schedule/fusion/policy.h"

// Nodes are visited from last to first, so a node's readers all have their stages when its turn comes. It then joins
// them, or becomes the root of a new stage. Then the target's policy links stages into chains.
namespace ferrule {
namespace {

// Bounds a kernel's compile time and the depth of its expressions.
constexpr size_t max_stage_nodes = 64;

struct Use {
  size_t stage;
  Access access;
  bool operator==(const Use&) const = default;
};

struct Readers {
  std::vector<Use> uses;
  bool need_memory = false;
};

StageKind kind_of_root(const Node& node, const ScheduleOptions& options) {
  if (node.op.form() == OpForm::Structural) return StageKind::Structural;
  if (node.op.form() == OpForm::Procedure) return StageKind::Procedure;
  if (options.optimise && is_any<ops::Reshape, ops::Identity, ops::Require>(node)) return StageKind::View;
  return is_reduction(node) ? StageKind::Reduction : StageKind::Elementwise;
}

/// Whether the node takes a broadcast value off one that has other readers, as a norm does its mean.
bool centres_a_shared_value(const Node& node) {
  const auto difference = ops::match_function(loop::Operation::Sub, node.output());
  return difference && difference[0].uses() > 1 && made_by<ops::Broadcast>(difference[1]) != nullptr;
}

/// Whether the node is a concatenation whose layout is known, and certain to hold, as soon as any part's shape is.
bool has_fixed_parts(const Node& node) {
  const auto* concat = node.op.as<ops::Concat>();
  if (concat == nullptr || !node.requirements.empty()) return false;
  return std::ranges::all_of(node.inputs, [&](Value part) {
    Shape shape = part.shape();
    shape[concat->axis] = node.output().dim(concat->axis);
    return part.dim(concat->axis).integer() && same(shape, node.output().shape());
  });
}

/// Whether the node merges the axes of the transpose that interleaves the phases of a transposed convolution.
/// On its own that is a copy, while its reader needs only a division by a constant for each pixel.
bool interleaves_pixels(const Node& node) {
  constexpr int64_t least_channels = 8;
  const auto reshape = match<ops::Reshape>(node.output());
  const auto transpose = match<ops::Transpose>(reshape[0]);
  if (!transpose || reshape[0].uses() != 1 || reads_across_rows(*transpose.node)) return false;
  const Shape& from = reshape[0].shape();
  const Shape& to = node.output().shape();
  if (to.empty() || to.back().integer().value_or(0) < least_channels || !loop::same(from.back(), to.back()))
    return false;
  const auto phases = match<ops::Reshape>(transpose[0]);
  return phases && match<ops::Convolve>(phases[0]) && ops::split_axes(to, from);
}

/// Has each convolution that only a concatenation reads write its result there.
void place_parts(std::vector<Group>& groups) {
  std::unordered_map<int, Group*> convolutions;
  for (Group& group : groups) {
    const Node& root = group.root();
    const Node* anchor = group.stages.back().anchor;
    if (anchor != nullptr && is_any<ops::Convolve>(*anchor)) convolutions[root.output().id()] = &group;
    if (!has_fixed_parts(root)) continue;
    Part part{root.output(), root.op.as<ops::Concat>()->axis, 0};
    for (size_t i = 0; i < root.inputs.size(); ++i) {
      const Value input = root.inputs[i];
      if (const auto producer = convolutions.find(input.id()); producer != convolutions.end() && input.uses() == 1) {
        producer->second->part = part;
        group.parts_in_place.push_back(i);
      }
      part.start += *input.dim(part.axis).integer();
    }
  }
}

/// Whether the group only sums each row of images with channels last, which may have pixels.
bool only_sums_rows(const Group& group) {
  const auto sum = match<ops::Reduce>(group.root().output());
  return group.nodes.size() == 1 && sum.is_unconditional() && sum->combine == loop::Operation::Add &&
         sum[0].rank() == 4 && sum->axes == Axes{2} && loop::estimate(product(sum[0].shape())) > 0;
}

/// Hands each such group to the one that makes its images, if that can take it.
void join_row_sums(std::vector<Group>& groups, const FusionPolicy& policy) {
  std::unordered_map<const Node*, Group*> by_root;
  for (Group& group : groups) {
    if (group.kind() != StageKind::Reduction) continue;
    by_root[&group.root()] = &group;
    const auto maker = only_sums_rows(group) ? by_root.find(group.root().inputs[0].producer()) : by_root.end();
    if (maker == by_root.end() || maker->second->sums_rows || !policy.can_sum_rows(maker->second->stages.back()))
      continue;
    maker->second->sums_rows = true;
    maker->second->nodes.push_back(&group.root());
    group.nodes.clear();
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
}

/// Finds the lanewise work that finishes a reduction's result. It is best fused with that reduction, which would not
/// happen if it had already joined a reader that rearranges it.
class Epilogues {
 public:
  explicit Epilogues(const Region& region) {
    for (const auto& node : region.nodes) note(*node);
  }

  /// Whether the node reduces the last axis, or only applies such a result, as the end of a softmax or norm does.
  bool follows_rows(const Node& node) const { return of_rows_.contains(&node); }
  bool follows_convolution(const Node& node) const { return of_convolutions_.contains(&node); }
  bool follows_integer_matmul(const Node& node) const { return of_integer_matmuls_.contains(&node); }

 private:
  void note(const Node& node) {
    if (reduces_last_axis(node)) of_rows_.insert(&node);
    if (!is_lanewise(node) && !is_any<ops::Broadcast>(node)) return;
    // A comparison with a row's result is as cheap where it is read, and needs no memory there.
    const bool is_mask = node.output().dtype() == DType::Bool;
    for (const Value input : node.inputs) {
      if (input.producer() == nullptr) continue;
      const Node& producer = *input.producer();
      if (follows_rows(producer) && input.uses() == 1 && !is_mask) of_rows_.insert(&node);
      if (!is_lanewise(node)) continue;
      if (is_any<ops::Convolve, ops::ConvolvePlanes>(producer) || follows_convolution(producer))
        of_convolutions_.insert(&node);
      const bool is_integer_sum = is_any<ops::MatMul>(producer) && input.dtype() == DType::I32;
      if (is_integer_sum || (follows_integer_matmul(producer) && input.uses() == 1)) of_integer_matmuls_.insert(&node);
    }
  }

  std::unordered_set<const Node*> of_rows_;
  std::unordered_set<const Node*> of_convolutions_;
  std::unordered_set<const Node*> of_integer_matmuls_;
};

class Fuser {
 public:
  Fuser(const Region& region, const FusionPolicy& policy, const ScheduleOptions& options)
      : region_(region), policy_(policy), options_(options), epilogues_(region) {}

  std::vector<Group> run() {
    for (const Value result : region_.results) readers_[result.id()].need_memory = true;
    for (auto node = region_.nodes.rbegin(); node != region_.nodes.rend(); ++node) place(**node);
    for (Stage& stage : stages_) std::ranges::reverse(stage.nodes);
    std::vector<Group> groups = link_stages();
    if (!options_.optimise || !options_.fuse) return groups;
    if (policy_.concatenates_in_place()) place_parts(groups);
    join_row_sums(groups, policy_);
    return groups;
  }

 private:
  // Until `run` turns the lists around, the root comes first.
  static const Node& root_of(const Stage& stage) { return *stage.nodes.front(); }

  void place(const Node& node) {
    if (node.op.form() == OpForm::Formula && can_join_readers(node)) {
      const std::vector<Use> uses = readers_[node.output().id()].uses;
      for (const Use& use : uses) join(node, use);
      return;
    }
    const StageKind kind = kind_of_root(node, options_);
    stages_.push_back({kind, {&node}, kind == StageKind::Reduction ? &node : nullptr});
    if (kind == StageKind::Structural || kind == StageKind::View || !options_.optimise || !options_.fuse) {
      keep_inputs_in_memory(node);
    } else {
      const bool may_repeat = kind == StageKind::Procedure && !is_any<ops::Scatter>(node);
      record_inputs(node, {stages_.size() - 1, may_repeat ? Access::Repeated : Access::Aligned});
    }
  }

  bool can_join_readers(const Node& node) {
    const auto& [uses, need_memory] = readers_[node.output().id()];
    const auto is_full = [&](const Use& use) { return stages_[use.stage].nodes.size() >= max_stage_nodes; };
    if (need_memory || uses.empty() || std::ranges::any_of(uses, is_full)) return false;
    if (reads_across_rows(node))
      return std::ranges::none_of(uses, [&](const Use& use) { return cannot_read_across(use); });
    if (is_free(node)) return true;
    if (uses.size() == 1 && policy_.is_worth_repeating(node)) return true;
    if (uses.size() == 1 && policy_.reads_parts_of(node, stages_[uses[0].stage])) return true;
    // Its operand lies in memory for the sums over an image anyway, and subtracting again costs less than a copy.
    if (centres_a_shared_value(node) && feeds_reduce_and_others(uses)) return true;
    return uses.size() == 1 && uses[0].access != Access::Repeated &&
           can_join(node, stages_[uses[0].stage], uses[0].access);
  }

  /// For a node whose only reader needs each of its elements once.
  bool can_join(const Node& node, const Stage& stage, Access access) const {
    if (policy_.must_stay_out_of(node, stage)) return false;
    if (is_row_reduction(node, stage, access)) return true;
    const bool can_be_epilogue = access == Access::Aligned && stage.kind == StageKind::Elementwise;
    if (is_reduction(node)) return can_be_epilogue;
    // Unless the convolution can follow, its bytes are what goes to memory, rather than its wide sums.
    if (is_requantisation(node)) {
      return can_be_epilogue && std::none_of(stage.nodes.begin() + 1, stage.nodes.end(),
                                             [&](const Node* other) { return is_requantisation(*other); });
    }
    if (access == Access::Once && belongs_with_its_reduction(node, *stage.nodes.back())) return false;
    if (interleaves_pixels(node)) return stage.kind == StageKind::Elementwise;
    // On their own these cost nothing, or copy whole runs.
    return !is_any<ops::Reshape, ops::Concat>(node);
  }

  bool belongs_with_its_reduction(const Node& node, const Node& reader) const {
    const bool is_stored_first =
        is_any<ops::Transpose>(reader) || (policy_.concatenates_in_place() && has_fixed_parts(reader));
    return (epilogues_.follows_rows(node) && !node.output().dim(-1).is(1)) || epilogues_.follows_integer_matmul(node) ||
           (epilogues_.follows_convolution(node) && is_stored_first);
  }

  /// Whether a `reduce` is one of several readers, each of which reads an element once.
  bool feeds_reduce_and_others(const std::vector<Use>& uses) const {
    const auto is_sum = [&](const Use& use) {
      const Stage& stage = stages_[use.stage];
      return stage.kind == StageKind::Reduction && is_any<ops::Reduce>(*stage.anchor) && use.access == Access::Once;
    };
    const auto reads_once = [&](const Use& use) { return use.access == Access::Aligned || use.access == Access::Once; };
    return uses.size() > 1 && std::ranges::any_of(uses, is_sum) && std::ranges::all_of(uses, reads_once);
  }

  bool is_requantisation(const Node& node) const {
    return is_any<ops::Cast>(node) && is_integer(node.output().dtype()) && bytes_of(node.output().dtype()) == 1 &&
           epilogues_.follows_convolution(node);
  }

  /// Reading across memory lane by lane is bearable once. Products take any strides, or rearrange their operands.
  bool cannot_read_across(const Use& use) const {
    const Stage& stage = stages_[use.stage];
    const bool takes_strides = stage.anchor != nullptr && !is_any<ops::Reduce>(*stage.anchor);
    return stage.kind == StageKind::Rows || (use.access == Access::Repeated && !takes_strides);
  }

  static bool is_row_reduction(const Node& node, const Stage& stage, Access access) {
    return reduces_last_axis(node) && access == Access::PerRow && stage.anchor == nullptr &&
           same(node.inputs[0].shape(), root_of(stage).output().shape());
  }

  void join(const Node& node, const Use& use) {
    Stage& stage = stages_[use.stage];
    if (stage.nodes.back() != &node) stage.nodes.push_back(&node);
    if (is_row_reduction(node, stage, use.access)) {
      stage.kind = StageKind::Rows;
      return record(node.inputs[0], {use.stage, Access::Aligned});
    }
    if (is_reduction(node)) {
      stage.kind = StageKind::Reduction;
      stage.anchor = &node;
    }
    record_inputs(node, use);
  }

  void record_inputs(const Node& node, const Use& use) {
    // A square reads one element twice, which repeats no work.
    const bool is_square = is_lanewise(node) && node.inputs.size() == 2 && node.inputs[0] == node.inputs[1];
    for (const Value input : std::span(node.inputs).subspan(is_square ? 1 : 0))
      record(input, {use.stage, access_to(input, node, use.access)});
  }

  void record(Value value, const Use& use) {
    std::vector<Use>& uses = readers_[value.id()].uses;
    // A stage's uses are recorded close together, and a constant may have thousands, so only the last are searched.
    const auto latest = std::span(uses).last(std::min<size_t>(uses.size(), 4));
    if (std::ranges::count(latest, use) == 0) return uses.push_back(use);
    // Two readers that each want it once, at positions of their own, repeat work between them.
    if (use.access == Access::Once) record(value, {use.stage, Access::Repeated});
  }

  /// A chain runs where its last stage would have.
  std::vector<Group> link_stages() {
    std::vector<std::vector<Stage>> chains(stages_.size());
    std::vector<bool> is_linked(stages_.size());
    const auto sole_reader = [&](const Stage& stage, Access access) -> const Stage* {
      const auto& [uses, need_memory] = readers_[stage.root().output().id()];
      const bool is_sole = !need_memory && uses.size() == 1 && uses[0].access == access;
      return is_sole && !is_linked[uses[0].stage] ? &stages_[uses[0].stage] : nullptr;
    };
    for (const Stage& first : std::views::reverse(stages_)) {
      if (is_linked[&first - stages_.data()]) continue;
      std::vector<const Stage*> members = policy_.chain_after(first, sole_reader);
      members.insert(members.begin(), &first);
      std::vector<Stage> chain;
      for (const Stage* member : members) {
        chain.push_back(*member);
        is_linked[member - stages_.data()] = members.size() > 1;
      }
      chains[members.back() - stages_.data()] = std::move(chain);
    }
    std::vector<Group> groups;
    for (auto chain = chains.rbegin(); chain != chains.rend(); ++chain) {
      if (!chain->empty()) groups.emplace_back(std::move(*chain));
    }
    return groups;
  }

  void keep_inputs_in_memory(const Node& node) {
    for (const Value input : node.inputs) readers_[input.id()].need_memory = true;
    for (const Region& inner : node.regions) {
      for (const Value result : inner.results) readers_[result.id()].need_memory = true;
      for (const auto& inner_node : inner.nodes) keep_inputs_in_memory(*inner_node);
    }
  }

  const Region& region_;
  const FusionPolicy& policy_;
  const ScheduleOptions& options_;
  const Epilogues epilogues_;
  std::vector<Stage> stages_;  ///< The last to run comes first.
  std::unordered_map<int, Readers> readers_;
};

}  // namespace

Group::Group(std::vector<Stage> chain) : stages(std::move(chain)) {
  for (const Stage& stage : stages) nodes.insert(nodes.end(), stage.nodes.begin(), stage.nodes.end());
  if (stages.size() == 1) return;
  std::ranges::sort(nodes, {}, [](const Node* node) { return node->output().id(); });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

std::vector<Group> fuse(const Region& region, const Target& target, const ScheduleOptions& options) {
  return Fuser(region, *(has_gpu(target) ? cuda::fusion_policy() : cpu::fusion_policy(target)), options).run();
}

}  // namespace ferrule
