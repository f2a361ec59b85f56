#include "ops/non_zero.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"

namespace ferrule::ops {

using loop::Expr;

TensorType NonZero::infer(Inference& inference, const TensorType& mask) const {
  if (!count.defined()) throw model_error("it needs a count");
  inference.require_dtype(mask, DType::Bool, "the mask");
  inference.require(count >= 0, "the count cannot be {}", {count});
  return {DType::I64, {mask.rank(), count}};
}

void NonZero::Row::search(loop::Builder& code, const Expr& begin, const Expr& end) const {
  code.range("column", begin, end, 1, [&](const Expr& column) {
    code.when(is_true(column) && found < room, [&] {
      code.store(columns, found, column);
      code.assign(found, found + 1);
    });
  });
}

void NonZero::for_each_row(loop::Builder& code, const Stored& result, const Operand& mask,
                           FunctionRef<void(const Row&)> search) {
  if (mask.rank() == 0) return;
  const Dim& room = result.dim(1);
  const Expr found = code.local("found", int64_t{0});
  const auto fill = [&](int64_t axis, const Expr& begin, const Expr& end, const Expr& coordinate) {
    code.range("i", begin, end, 1, [&](const Expr& i) { code.store(result.buffer(), axis * room + i, coordinate); });
  };
  code.grid({mask.shape.begin(), mask.shape.end() - 1}, [&](const Index& row) {
    const auto is_true = [&](const Expr& column) {
      Index at = row;
      at.push_back(column);
      return mask(at);
    };
    const Expr first = code.let("first", found);
    search({is_true, result.buffer().advanced((mask.rank() - 1) * room), found, room});
    const Expr end = code.let("end", found);
    for (int64_t axis = 0; axis < std::ssize(row); ++axis) fill(axis, first, end, loop::cast(DType::I64, row[axis]));
  });
  const Expr total = code.let("total", found);
  for (int64_t axis = 0; axis < mask.rank(); ++axis) fill(axis, total, room, int64_t{0});
}

void NonZero::emit(ProcedureWriter& writer, const Stored& result, const Operand& mask) const {
  // Each place depends on all the elements before it, so there is one piece of work.
  writer.for_each({int64_t{1}}, {}, [&](const Index& /*at*/) {
    for_each_row(writer.code, result, mask, [&](const Row& row) { row.search(writer.code, int64_t{0}, mask.dim(-1)); });
  });
}

Value non_zero(Value mask, const Dim& count) { return add_node(NonZero{count}, {mask}); }

void add_non_zero_op(OpTable& table) { add_ops<NonZero>(table); }

}  // namespace ferrule::ops
