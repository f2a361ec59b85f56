#include "graph/plain_loops.h"

#include <algorithm>

#include "graph/procedure_writer.h"
#include "loop/simplify.h"

namespace ferrule {
namespace {

using loop::Expr;

void reduce_into(loop::Builder& code, const Expr& total, const Formula& formula, std::span<const ReductionAxis> axes) {
  if (axes.empty()) {
    return code.assign(total, loop::apply(formula.combine, {total, loop::cast(total.dtype(), formula.term)}));
  }
  const ReductionAxis& axis = axes.front();
  code.append(loop::For{axis.variable, loop::cast(DType::I64, axis.begin), loop::cast(DType::I64, axis.end), 1,
                        loop::LoopKind::Serial,
                        code.capture([&] { reduce_into(code, total, formula, axes.subspan(1)); })});
}

Expr value_of(loop::Builder& code, const Formula& formula) {
  if (!formula.is_reduction()) return formula.term;
  const DType dtype = formula.term.dtype();
  const Expr total = code.local("total", loop::cast(is_float(dtype) ? DType::F64 : dtype, formula.initial));
  reduce_into(code, total, formula, formula.axes);
  return loop::cast(dtype, total);
}

}  // namespace

double write_plain_loops(loop::Builder& code, const Op& op, const Stored& result, std::span<const Operand> inputs) {
  const auto count = [](const Dim& size) { return static_cast<double>(loop::estimate(size)); };
  double steps = count(product(result.shape));
  if (op.form() == OpForm::Procedure) {
    ProcedureWriter writer(code);
    op.emit(writer, result, inputs);
    for (const Operand& input : inputs) steps += count(product(input.shape));
    return steps;
  }
  code.grid(result.shape, [&](const Index& at) {
    const Formula formula = op.lower(at, inputs);
    const Expr element = value_of(code, formula);
    code.store(result.buffer(), result.offset(at), loop::cast(result.dtype, element));
    for (const ReductionAxis& axis : formula.axes) steps *= std::max(count(axis.extent()), 1.0);
  });
  return steps;
}

}  // namespace ferrule
