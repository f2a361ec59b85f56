#include "schedule/cpu/rows.h"

#include <algorithm>
#include <utility>

#include "loop/simplify.h"
#include "ops/elementwise.h"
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
  RowWriter(KernelWriter& kernel, Value value, Index row)
      : kernel_(kernel),
        code_(kernel.code),
        value_(value),
        length_(value.dim(-1)),
        lanes_(lanes_along(length_, kernel.lanes())),
        column_(loop::index_variable("column", length_)),
        at_(std::move(row)) {
    at_.push_back(column_);
  }

  void write(loop::Buffer room, FunctionRef<void(const Lanes&, const Expr&)> store) {
    hold_row_values(kernel_, {at_.begin(), at_.end() - 1}, [&](const Node& node) {
      return reduce(node,
                    std::exchange(room, room.advanced(widest_in_floats * padded_length(kernel_, value_))).pointer);
    });
    const Expr element = kernel_.operand(value_)(at_);
    for_each_vector(code_, 0, length_, lanes_,
                    [&](const Lanes& vector) { store(vector, vectorise(element, {{}, column_, vector})); });
  }

 private:
  Expr reduce(const Node& node, const Expr& room) {
    const Value input = before_widening(node.inputs[0]);
    const Expr value = kernel_.operand(input)(at_);
    const bool is_kept = kernel_.computes(input) && input.uses() > 1 && is_worth_keeping(value);
    const loop::Buffer kept{code_.let("kept", room), input.dtype()};
    const auto* reduce = node.op.as<ops::Reduce>();
    const DType wide = reduce->accumulator(node.output().dtype());

    RunReducer reducer(code_, reduce->combine, {wide, lanes_}, int64_t{1}, length_, cycles_of(value));
    reducer.add_run(0, length_, [&](const Lanes& vector) {
      Expr elements = vectorise(value, {{}, column_, vector});
      if (is_kept) {
        elements = code_.let("term", elements);
        code_.store(kept, vector.positions(), elements);
      }
      return loop::cast(wide, elements);
    });
    if (is_kept) kernel_.define(input, [kept](const Index& at) { return kept[at.back()]; });
    return loop::cast(node.output().dtype(), reducer.total());
  }

  /// A norm takes its mean in float64, but what its later walks read is the float32 row.
  Value before_widening(Value value) const {
    const bool is_widened =
        kernel_.computes(value) && made_by<ops::Cast>(value) != nullptr && value.dtype() == DType::F64;
    return is_widened ? value.producer()->inputs[0] : value;
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Value value_;
  const Dim length_;
  const int lanes_;
  const Expr column_;
  Index at_;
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
  RowWriter(kernel, value, row).write(room, store);
}

const Generator rows_generator{"rows", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Rows; },
                               write_rows};

}  // namespace ferrule::cpu
