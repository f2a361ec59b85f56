// The code of the operators that update a state.

#include <algorithm>

#include "loop/simplify.h"
#include "ops/control_flow.h"
#include "ops/state.h"
#include "schedule/entry/entry.h"

namespace ferrule {
namespace {

using loop::Expr;

/// Whether `output` is `value` itself, or is that whenever the branch that makes it runs. With `is_unread`, nothing
/// else may read it on the way.
bool comes_out_as(Value value, Value output, bool is_unread) {
  if (is_unread && output.uses() > 1) return false;
  if (made_by<ops::If>(output) == nullptr) return output == value;
  const Node& choice = *output.producer();
  const size_t place = std::ranges::find(choice.outputs, output) - choice.outputs.begin();
  return std::ranges::any_of(
      choice.regions, [&](const Region& branch) { return comes_out_as(value, branch.results[place], is_unread); });
}

Dim elements_before(Value x, int64_t axis) { return loop::simplify(product(std::span(x.shape()).first(axis))); }
Dim row_bytes_of(Value x, int64_t axis) {
  return bytes_in({x.dtype(), {x.shape().begin() + axis + 1, x.shape().end()}});
}

}  // namespace

EntryWriter::OpenedState EntryWriter::open_state(const Node& node, std::optional<int64_t> growing_axis) {
  const Value past = node.inputs[0];
  const Value result = node.outputs[0];
  enter_step({.kind = "state",
              .origin = node.origin,
              .bytes = 2 * loop::estimate(bytes_in(node.inputs[1].type())),
              .root = &node});
  const Place place = storage_.place(result, Side::Host);
  const size_t input = std::ranges::find(program_.inputs(), past) - program_.inputs().begin();
  const bool can_share = !has_gpu(target_) && input < program_.inputs().size() && past.uses() == 1 &&
                         place.kind == Place::Kind::Output &&
                         comes_out_as(result, program_.outputs()[place.number], growing_axis.has_value());
  if (!can_share) {
    storage_.reserve(place, result.type());
    return {storage_.address(place), storage_.address(past, Side::Host),
            growing_axis ? frame_.evaluate(result.dim(*growing_axis)) : Expr()};
  }

  const Frame::Cell past_address = frame_.new_cell(DType::Handle);
  const Frame::Cell capacity = frame_.new_cell(DType::I64);
  std::vector<Expr> arguments = {std::ssize(states_), past_address.address()};
  for (const Dim& size : result.shape()) arguments.push_back(frame_.evaluate(size));
  storage_.set_room(place, code_.call_service("open_state", std::move(arguments), DType::Handle));
  states_.push_back({input, static_cast<size_t>(place.number), growing_axis});
  return {storage_.address(place), past_address.value(), capacity.value()};
}

void EntryWriter::write_append(const Node& node) {
  const auto& op = *node.op.as<ops::AppendInPlace>();
  const Value past = node.inputs[0];
  const Value rows = node.inputs[1];
  const bool has_starts = node.inputs.size() > 2;
  const OpenedState state = open_state(node, op.axis);
  std::vector<Expr> arguments = {state.result, state.past, storage_.address(rows, Side::Host),
                                 has_starts ? storage_.address(node.inputs[2], Side::Host) : Expr(int64_t{0})};
  for (const Dim& size : {has_starts ? past.dim(0) : Dim(int64_t{0}), elements_before(past, op.axis), past.dim(op.axis),
                          rows.dim(op.axis), op.length}) {
    arguments.push_back(frame_.evaluate(size));
  }
  arguments.insert(arguments.end(), {state.capacity, frame_.evaluate(row_bytes_of(past, op.axis))});
  code_.call_service("append_rows", std::move(arguments));
  bind(op.capacity, state.capacity, node.origin);
  storage_.share(node.outputs[1], node.outputs[0]);
}

void EntryWriter::write_replace(const Node& node) {
  const int64_t axis = node.op.as<ops::ReplaceInPlace>()->axis;
  const Value past = node.inputs[0];
  const Value positions = node.inputs[2];
  const OpenedState state = open_state(node, std::nullopt);
  code_.call_service(
      "replace_rows",
      {state.result, state.past, storage_.address(node.inputs[1], Side::Host), storage_.address(positions, Side::Host),
       frame_.evaluate(elements_before(positions, positions.rank())), frame_.evaluate(elements_before(past, axis + 1)),
       frame_.evaluate(row_bytes_of(past, axis))});
}

}  // namespace ferrule
