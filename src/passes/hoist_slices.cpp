#include <algorithm>
#include <map>
#include <ranges>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/fused_attention.h"
#include "ops/packed_matmul.h"
#include "ops/require.h"
#include "passes/passes.h"
#include "passes/sub_axes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Nothing unless a position of the node's result along `axis` takes a plain slice of each input.
std::optional<InputAxes> axes_to_slice(const Node& node, int64_t axis) {
  std::optional<InputAxes> axes = input_axes(node, SubAxis::whole(node.output(), axis));
  for (size_t i = 0; axes && i < axes->size(); ++i) {
    if ((*axes)[i] && !(*axes)[i]->is_whole_in(node.inputs[i])) return std::nullopt;
  }
  // A product's second operand may be a constant, which is packed.
  if (axes && is_any<MatMul>(node) && ((*axes)[1] || axis == node.output().rank() - 1)) return std::nullopt;
  return axes;
}

/// The nodes before a value that serve nothing else, and of which one position along its axis can be computed alone.
/// They reach back as far as that spares a product the other positions, which may be through a whole layer.
class LonePosition {
 public:
  LonePosition(Value x, int64_t axis) {
    if (x.dim(axis).is(1)) return;
    std::map<int, Demand> demands{{x.id(), {x, axis, 1}}};
    std::vector<Member> found;
    // A value's readers all come after it, so the latest has heard from all of its own.
    while (!demands.empty()) {
      const auto [value, along, readers] = demands.extract(std::prev(demands.end())).mapped();
      if (value.producer() == nullptr || readers != value.uses() || !value.builder().is_local(value)) continue;
      const std::optional<InputAxes> axes = axes_to_slice(*value.producer(), along);
      if (!axes) continue;
      found.push_back({value.producer(), along, *axes});
      for (size_t i = 0; i < axes->size(); ++i) {
        if (!(*axes)[i]) continue;
        const Value input = value.producer()->inputs[i];
        Demand& demand = demands.try_emplace(input.id(), Demand{input, (*axes)[i]->axis, 0}).first->second;
        demand.readers += demand.axis == (*axes)[i]->axis ? 1 : 0;
      }
    }
    for (const Member& member : std::views::reverse(found)) {
      const Node& node = *member.node;
      const auto is_member = [&](Value input) { return members_.contains(input.id()); };
      if (is_any<MatMul, PackedMatMul, FusedAttention>(node) || std::ranges::any_of(node.inputs, is_member)) {
        members_.emplace(node.output().id(), member);
      }
    }
  }

  bool spares_work() const { return !members_.empty(); }

  /// An absent value unless it spares work.
  Value computed(const Dim& position, const Dim& size) const {
    // These come first, or a slice would find a fault that one of them explains better.
    for (const auto& [id, member] : members_) {
      member.node->output().builder().set_origin(member.node->origin);
      keep_requirements(*member.node);
    }
    std::map<std::pair<int, int64_t>, Value> sliced;
    Value last;
    for (const auto& [id, member] : members_) {
      const Node& node = *member.node;
      GraphBuilder& graph = node.output().builder();
      graph.set_origin(node.origin);
      Values inputs = node.inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!member.inputs[i]) continue;
        Value& own = sliced[{inputs[i].id(), member.inputs[i]->axis}];
        if (!own) own = slice_axis(inputs[i], member.inputs[i]->axis, position, size);
        inputs[i] = own;
      }
      Shape shape = node.output().shape();
      shape[member.axis] = size;
      last = sliced[{id, member.axis}] = add_resized(graph, node, std::move(inputs), shape);
    }
    return last;
  }

 private:
  struct Demand {
    Value value;
    int64_t axis;
    int readers;
  };
  struct Member {
    const Node* node;
    int64_t axis;
    InputAxes inputs;
  };

  std::map<int, Member> members_;  ///< By the id of their result, and so in the order they run.
};

Value hoist_slice(Value y) {
  const auto cut = match<Slice>(y);
  if (!cut) return {};
  std::optional<int64_t> only_axis;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    if (cut->starts[axis].is(0) && cut->steps[axis].is(1) && loop::same(y.dim(axis), cut[0].dim(axis))) continue;
    // The last position of what may be empty has a size that is 0 or 1.
    if (only_axis || !loop::can_prove(y.dim(axis) <= 1)) return {};
    only_axis = axis;
  }
  if (!only_axis) return {};
  return LonePosition(cut[0], *only_axis).computed(cut->starts[*only_axis], y.dim(*only_axis));
}

Value hoist_gather(Value y) {
  const auto pick = match<Gather>(y);
  if (!pick) return {};
  // A negative index into an axis of unknown size is checked when the model runs.
  const auto checked = match<CheckIndices>(pick[1]);
  const std::optional<std::vector<Dim>>& index = (checked ? checked[0] : pick[1]).contents();
  if (!index || index->size() != 1 || !index->front().integer()) return {};
  // A gather holds a bad index inside its axis or reports it when it runs, and a slice would refuse to be made.
  const Dim& size = pick[0].dim(pick->axis);
  if (!checked && index->front()->bounds.min < 0) return {};
  if (index->front()->bounds.max >= size->bounds.max || index->front()->bounds.min < -size->bounds.max) return {};
  const LonePosition alone(pick[0], pick->axis);
  if (!alone.spares_work()) return {};
  const Dim position = index->front() + (*index->front().integer() < 0 ? size : Dim(0));
  if (const Dim is_inside = position >= 0 && position < size; !loop::can_prove(is_inside)) {
    if (!checked) return {};
    // The slice would find the fault too, but would blame the product.
    y.builder().add(
        Op::of(Check{is_inside, "the index {} is out of range for an axis of size {}", {index->front(), size}}), {});
  }
  return reshape(alone.computed(position, 1), y.shape());
}

}  // namespace

Program hoist_slices(const Program& program) { return rewrite(program, first_of({hoist_slice, hoist_gather})); }

}  // namespace ferrule::passes
