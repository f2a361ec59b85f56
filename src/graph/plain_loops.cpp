#include "graph/plain_loops.h"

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

}  // namespace

Expr write_plain_loops(loop::Builder& code, const Formula& formula) {
  if (!formula.is_reduction()) return formula.term;
  const DType dtype = formula.term.dtype();
  const Expr total = code.local("total", loop::cast(is_float(dtype) ? DType::F64 : dtype, formula.initial));
  reduce_into(code, total, formula, formula.axes);
  return loop::cast(dtype, total);
}

}  // namespace ferrule
