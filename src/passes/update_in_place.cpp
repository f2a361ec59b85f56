#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/nn/attention.h"
#include "ops/nn/common.h"
#include "ops/state.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Shorter rows are moved faster by a kernel than one by one.
constexpr int64_t least_replaced_row = 16;

void mark_returned(Value value, std::vector<bool>& is_returned) {
  is_returned[value.id()] = true;
  if (const auto copy = match<Identity>(value)) mark_returned(copy[0], is_returned);
  if (!match<If>(value)) return;
  const Node& choice = *value.producer();
  const size_t place = std::ranges::find(choice.outputs, value) - choice.outputs.begin();
  for (const Region& branch : choice.regions) mark_returned(branch.results[place], is_returned);
}

/// Exporters leave copies of an input in front of its reader.
Value before_copies(Value value) {
  const auto copy = match<Identity>(value);
  return copy && value.uses() == 1 ? before_copies(copy[0]) : value;
}

/// The indices of a scatter along `axis`, if it replaces whole rows: one index for each row of the updates.
Value row_indices(const Match<Scatter>& scatter) {
  const auto repeated = match<Broadcast>(scatter[1]);
  if (!repeated || scatter->combine != "replace") return {};
  const Shape& shape = scatter[0].shape();
  Shape rows = scatter[2].shape();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != scatter->axis && !loop::same(rows[axis], shape[axis])) return {};
    if (axis <= scatter->axis) continue;
    const int64_t own_axis = axis - std::ssize(shape);
    if (repeated[0].rank() >= -own_axis && !repeated[0].dim(own_axis).is(1)) return {};
    rows[axis] = int64_t{1};
  }
  const bool are_long = loop::estimate(product(std::span(shape).subspan(scatter->axis + 1))) >= least_replaced_row;
  return are_long ? broadcast(repeated[0], rows) : Value();
}

/// As TensorScatter gives it.
Value replace_along_axis(const Match<Scatter>& scatter) {
  const Value indices = row_indices(scatter);
  if (!indices) return {};
  const Value past = scatter[0];
  const Dim& length = past.dim(scatter->axis);
  Shape lines = indices.shape();
  lines[scatter->axis] = int64_t{1};
  const Value starts = reshape(iota(past.builder(), product(lines)), lines) * size_like(indices, length);
  const Value positions = starts + clamp(indices, 0, size_like(indices, length - 1));
  return replace_in_place(past, scatter[2], positions, scatter->axis);
}

/// As ScatterND gives it, with the axes that it indexes merged before the scatter and split again after.
Value replace_along_merged_axes(const Match<Reshape>& split) {
  const auto scatter = match<Scatter>(split[0]);
  const Value past = match<Reshape>(scatter[0])[0];
  const int64_t axis = past.rank() - scatter[0].rank();
  const auto row_of = [](Value x, int64_t last_indexed) {
    return sizes_of(x.shape(), axes_from(last_indexed + 1, x.rank()));
  };
  if (scatter->axis != 0 || axis < 0 || !same(past.shape(), split->shape) ||
      !same(row_of(past, axis), row_of(scatter[0], 0))) {
    return {};
  }
  const Value positions = row_indices(scatter);
  return positions ? replace_in_place(past, scatter[2], positions, axis) : Value();
}

class StateFinder {
 public:
  explicit StateFinder(const Program& program)
      : program_(program), is_returned_(program.value_count()), to_read_(program.value_count()) {
    for (const Value output : program.outputs()) mark_returned(output, is_returned_);
  }

  bool finds_any() const {
    return has_node(program_.body(), [&](const Node& node) { return appends(node) || replaces(node); });
  }

  Values operator()(GraphBuilder& graph, const Node& node, Values inputs) {
    if (is_any<Identity>(node) && is_returned_[node.output().id()]) {
      to_read_[node.output().id()] = to_read_[node.inputs[0].id()];
      return {};
    }
    bool reads_state = false;
    for (size_t i = 0; i < inputs.size() && node.regions.empty(); ++i) {
      if (!to_read_[node.inputs[i].id()]) continue;
      inputs[i] = to_read_[node.inputs[i].id()];
      reads_state = true;
    }
    if (appends(node)) return {append(node, std::move(inputs))};
    if (!replaces(node)) return reads_state ? graph.add_like(node, std::move(inputs)) : Values();
    const Value copy = graph.add_like(node, std::move(inputs)).front();
    const Value replaced = is_any<Scatter>(node) ? replace_along_axis(match<Scatter>(copy))
                                                 : replace_along_merged_axes(match<Reshape>(copy));
    return {replaced ? replaced : copy};
  }

 private:
  bool is_state(const Node& node, Value past) const {
    if (!past || !is_returned_[node.output().id()]) return false;
    const Value given = before_copies(past);
    return given.uses() == 1 && !is_address(given.dtype()) && std::ranges::count(program_.inputs(), given) > 0;
  }

  bool appends(const Node& node) const {
    const auto* concat = node.op.as<Concat>();
    const bool can_grow = concat != nullptr && node.inputs.size() == 2 && !node.inputs[0].dim(concat->axis).integer();
    return (can_grow || is_any<ExtendCache>(node)) && is_state(node, node.inputs[0]);
  }

  bool replaces(const Node& node) const {
    if (is_any<Scatter>(node)) return is_state(node, node.inputs[0]);
    if (!is_any<Reshape>(node) || node.inputs[0].uses() != 1) return false;
    const Value merged = match<Scatter>(node.inputs[0])[0];
    return merged && merged.uses() == 1 && is_state(node, match<Reshape>(merged)[0]);
  }

  Value append(const Node& node, Values inputs) {
    const auto* concat = node.op.as<Concat>();
    const int64_t axis = concat != nullptr ? concat->axis : 2;
    if (concat == nullptr) inputs[2] = broadcast(cast(inputs[2], DType::I64), {inputs[1].dim(0)});
    const AppendedState state = append_in_place(axis, node.output().dim(axis), std::move(inputs));
    to_read_[node.output().id()] = state.to_read;
    return state.to_return;
  }

  const Program& program_;
  std::vector<bool> is_returned_;
  Values to_read_;  // By the id of the original value.
};

}  // namespace

Program update_in_place(const Program& program, const Target& target) {
  StateFinder finder(program);
  return has_gpu(target) || !finder.finds_any() ? program : translate(program, std::move(finder));
}

}  // namespace ferrule::passes
