#include "schedule/kernel/indices.h"

#include "loop/arithmetic.h"
#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {

using loop::Expr;

std::optional<Expr> stride_along(const Expr& index, const Expr& variable) {
  const bool is_variable = variable.defined() && variable.operation() == loop::Operation::Variable;
  if (!is_variable || !loop::depends_on(index, variable)) return Expr(int64_t{0});
  // A stand-in of wider range, so that nothing cancels merely because the variable's own range is short.
  const Expr position = loop::variable("position", DType::I64, {-loop::max_size, loop::max_size});
  const Expr stride = loop::simplify(loop::substitute(index, {{variable, position + 1}}) -
                                     loop::substitute(index, {{variable, position}}));
  return loop::depends_on(stride, position) ? std::nullopt : std::optional(stride);
}

bool reads_along(const Expr& scalar, const Expr& variable) {
  bool found = false;
  loop::visit(scalar, [&](const Expr& part) {
    if (found || part.operation() != loop::Operation::Load) return;
    const std::optional<Expr> stride = stride_along(part.operand(1), variable);
    found = stride && stride->is(1);
  });
  return found;
}

}  // namespace ferrule
