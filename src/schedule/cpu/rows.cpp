// Softmax, the norms and their like. A row is walked once for each reduction and once more to store the result, and
// stays in the first-level cache meanwhile.

#include <algorithm>
#include <set>

#include "loop/simplify.h"
#include "ops/reduction.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

bool is_reduce(const Node* node) { return node->op.as<ops::Reduce>() != nullptr; }

/// Whether keeping a value for the next walk beats computing it again.
bool is_worth_keeping(const Expr& value) {
  int loads = 0;
  loop::visit(value, [&](const Expr& part) { loads += part.operation() == loop::Operation::Load ? 1 : 0; });
  return loads > 1 || cycles_of(value) > 3;
}

class RowWriter {
 public:
  RowWriter(KernelWriter& kernel, Index row)
      : kernel_(kernel),
        code_(kernel.code),
        length_(kernel.result.dim(-1)),
        lanes_(lanes_along(length_, kernel.lanes())),
        column_(loop::index_variable("column", length_)),
        at_(std::move(row)) {
    at_.push_back(column_);
  }

  void write() {
    const std::vector<const Node*>& nodes = kernel_.group.nodes;
    const Dim padded_length = loop::ceil_div(length_, lanes_) * lanes_;
    // Room for a row of the widest type for each reduction.
    loop::Buffer room = kernel_.scratch(DType::F64, padded_length * std::ranges::count_if(nodes, is_reduce));
    for (const Node* node : nodes) {
      if (is_reduce(node)) {
        reduce(*node, room.pointer);
        room = room.advanced(padded_length);
      } else if (node->output().rank() == kernel_.result.rank() && is_per_row(*node)) {
        hold(node->output(), kernel_.operand(node->output())(row_start()));
      }
    }
    const Expr value = kernel_.operand(kernel_.group.root().output())(at_);
    const Expr destination = kernel_.result(at_);
    for_each_vector(code_, 0, length_, lanes_, [&](const Lanes& vector) {
      const Binding binding{{}, column_, vector};
      store_vector(code_, destination, binding, vectorise(value, binding));
    });
  }

 private:
  /// Whether the node works on the results of reductions alone, as the square root in a norm does.
  bool is_per_row(const Node& node) const {
    const auto is_held = [&](Value input) { return held_.contains(input.id()); };
    const auto input = std::ranges::find_if(node.inputs, is_held);
    return input != node.inputs.end() && same(input->shape(), node.output().shape());
  }

  Index row_start() const {
    Index start = at_;
    start.back() = int64_t{0};
    return start;
  }

  void hold(Value value, const Expr& expr) {
    const Expr held = code_.let("row_value", expr);
    kernel_.define(value, [held](const Index&) { return held; });
    held_.insert(value.id());
  }

  void reduce(const Node& node, const Expr& room) {
    const Value input = node.inputs[0];
    const Expr value = kernel_.operand(input)(at_);
    const bool is_kept = kernel_.computes(input) && input.uses() > 1 && is_worth_keeping(value);
    const loop::Buffer kept{code_.let("kept", room), input.dtype()};
    const DType wide = accumulator_for(input.dtype());

    const Expr total = reduce_along(code_, node.op.as<ops::Reduce>()->combine, wide, 0, length_, lanes_,
                                    cycles_of(value), [&](const Lanes& vector) {
                                      Expr term = vectorise(value, {{}, column_, vector});
                                      if (is_kept)
                                        code_.store(kept, vector.positions(), term = code_.let("term", term));
                                      return loop::cast(wide, term);
                                    });
    if (is_kept) kernel_.define(input, [kept](const Index& at) { return kept[at.back()]; });
    hold(node.output(), loop::cast(input.dtype(), total));
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Dim length_;
  const int lanes_;
  const Expr column_;
  Index at_;
  std::set<int> held_;
};

void write_rows(KernelWriter& kernel) {
  const Shape& shape = kernel.result.shape;
  const int64_t cycles = std::ssize(kernel.group.nodes) * loop::estimate(shape.back()) / kernel.lanes() + 64;
  spread(kernel, {shape.begin(), shape.end() - 1}, cycles, [&](const Index& row) { RowWriter(kernel, row).write(); });
}

}  // namespace

const Generator rows_generator{"rows", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Rows; },
                               write_rows};

}  // namespace ferrule::cpu
