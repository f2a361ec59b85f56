#include "schedule/cpu/rows.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "loop/simplify.h"
#include "ops/reduction.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"
#include "schedule/row_values.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Each reduction may keep a row, of any element type.
constexpr int64_t widest_in_floats = 2;

bool is_reduce(const Node* node) { return node->op.as<ops::Reduce>() != nullptr; }

/// Whether keeping a value for the next walk beats computing it again.
bool is_worth_keeping(const Expr& value) {
  int loads = 0;
  loop::visit(value, [&](const Expr& part) { loads += part.operation() == loop::Operation::Load ? 1 : 0; });
  return loads > 1 || cycles_of(value) > 3;
}

Dim padded_length(const KernelWriter& kernel, Value value) {
  return loop::ceil_div(value.dim(-1), kernel.lanes()) * kernel.lanes();
}

class RowWriter {
 public:
  RowWriter(KernelWriter& kernel, Value value, Index row, loop::Buffer room)
      : kernel_(kernel),
        code_(kernel.code),
        value_(value),
        length_(value.dim(-1)),
        lanes_(lanes_along(length_, kernel.lanes())),
        column_(loop::index_variable("column", length_)),
        at_(std::move(row)),
        room_(std::move(room)) {
    at_.push_back(column_);
  }

  void write(FunctionRef<void(const Lanes&, const Expr&)> store) {
    hold_row_values(kernel_, {at_.begin(), at_.end() - 1}, [&](const Node& node) {
      if (!totals_.contains(&node)) walk(reductions_with(node));
      return totals_.at(&node);
    });
    const Expr element = kernel_.operand(value_)(at_);
    for_each_vector(code_, 0, length_, lanes_,
                    [&](const Lanes& vector) { store(vector, vectorise(element, {{}, column_, vector})); });
  }

 private:
  /// A reduction's terms, and where they are kept for later walks, if they are.
  struct Terms {
    Expr value;
    loop::Buffer kept;
  };

  /// `first`, and the next reduction too if that need not wait for it, as the two sums of a variance need not.
  std::vector<const Node*> reductions_with(const Node& first) const {
    const std::vector<const Node*>& nodes = kernel_.group.nodes;
    std::set<int> waiting{first.output().id()};
    for (const Node* node : std::span(std::ranges::find(nodes, &first) + 1, nodes.end())) {
      const bool waits = std::ranges::any_of(node->inputs, [&](Value input) { return waiting.contains(input.id()); });
      if (is_reduce(node) && !waits && !totals_.contains(node)) return {&first, node};
      // A later value that is one number for the row is not yet held in a variable.
      if (waits || node->output().rank() == 0 || node->output().dim(-1).is(1)) waiting.insert(node->output().id());
    }
    return {&first};
  }

  Terms terms_of(Value input) {
    const Expr value = kernel_.operand(input)(at_);
    if (!kernel_.computes(input) || input.uses() == 1 || !is_worth_keeping(value)) return {value};
    const loop::Buffer kept{code_.let("kept", room_.pointer), input.dtype()};
    room_ = room_.advanced(widest_in_floats * padded_length(kernel_, value_));
    kernel_.define(input, [kept](const Index& at) { return kept[at.back()]; });
    return {value, kept};
  }

  void walk(const std::vector<const Node*>& reductions) {
    std::vector<Terms> terms;
    std::vector<Combiner> combiners;
    int64_t cycles = 0;
    for (const Node* node : reductions) {
      const auto* reduce = node->op.as<ops::Reduce>();
      combiners.push_back({reduce->combine, reduce->accumulator(node->output().dtype())});
      cycles = std::max(cycles, cycles_of(terms.emplace_back(terms_of(node->inputs[0])).value));
    }
    RunReducer reducer(code_, combiners, lanes_, int64_t{1}, length_, cycles);
    reducer.add_run(0, length_, [&](size_t i, const Lanes& vector) {
      Expr elements = vectorise(terms[i].value, {{}, column_, vector});
      if (terms[i].kept.pointer.defined()) {
        elements = code_.let("term", elements);
        code_.store(terms[i].kept, vector.positions(), elements);
      }
      return loop::cast(combiners[i].dtype, elements);
    });
    for (size_t i = 0; i < reductions.size(); ++i)
      totals_[reductions[i]] = loop::cast(reductions[i]->output().dtype(), reducer.total(i));
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Value value_;
  const Dim length_;
  const int lanes_;
  const Expr column_;
  Index at_;
  loop::Buffer room_;  // What is still free of it.
  std::map<const Node*, Expr> totals_;
};

void write_rows(KernelWriter& kernel) {
  const Shape& shape = kernel.result.shape;
  const int64_t cycles = std::ssize(kernel.group.nodes) * loop::estimate(shape.back()) / kernel.lanes() + 64;
  const Value value = kernel.group.root().output();
  spread(kernel, {shape.begin(), shape.end() - 1}, cycles, [&](const Index& row) {
    Index start = row;
    start.emplace_back(int64_t{0});
    write_row(kernel, value, row, kernel.scratch(DType::F32, room_for_row(kernel, value)),
              [&](const Lanes& vector, const Expr& elements) {
                kernel.code.store(kernel.result.buffer(), vector.positions(kernel.result.offset(start)), elements,
                                  vector.mask);
              });
  });
}

}  // namespace

Dim room_for_row(const KernelWriter& kernel, Value value) {
  return widest_in_floats * padded_length(kernel, value) * std::ranges::count_if(kernel.group.nodes, is_reduce);
}

void write_row(KernelWriter& kernel, Value value, const Index& row, const loop::Buffer& room,
               FunctionRef<void(const Lanes&, const Expr&)> store) {
  RowWriter(kernel, value, row, room).write(store);
}

const Generator rows_generator{"rows", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Rows; },
                               write_rows};

}  // namespace ferrule::cpu
