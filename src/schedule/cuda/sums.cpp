#include "schedule/cuda/sums.h"

#include "loop/simplify.h"
#include "schedule/strides.h"

namespace ferrule::cuda {

using loop::Expr;
using loop::Operation;

void JointAxis::add(const Expr& variable, const Dim& extent) {
  variables.push_back(variable);
  extents.push_back(extent);
}

Dim JointAxis::size() const { return loop::simplify(product(extents)); }

loop::Substitution JointAxis::at(const Expr& position) const {
  const Index positions = unflatten(position, extents);
  loop::Substitution values;
  for (size_t i = 0; i < variables.size(); ++i) values.emplace_back(variables[i], positions[i]);
  return values;
}

bool JointAxis::is_read_along(const Expr& scalar) const {
  for (size_t i = variables.size(); i-- > 0;) {
    if (!extents[i].is(1)) return reads_along(scalar, variables[i]);
  }
  return false;
}

std::optional<JointAxis> join(std::span<const ReductionAxis> axes) {
  JointAxis joint;
  for (const ReductionAxis& axis : axes) {
    if (!axis.begin.is(0) || !loop::same(axis.end, axis.extent())) return std::nullopt;
    joint.add(axis.variable, axis.end);
  }
  return joint;
}

Expr new_total(loop::Builder& code, Operation combine, DType dtype) {
  return code.local("total", identity_element(combine, dtype));
}

void accumulate(loop::Builder& code, Operation combine, const Expr& total, const Expr& term) {
  const bool can_fuse = combine == Operation::Add && term.operation() == Operation::Mul && is_float(term.dtype());
  code.assign(total, can_fuse ? loop::multiply_add(term.operand(0), term.operand(1), total)
                              : loop::apply(combine, {total, term}));
}

void finish_result(KernelWriter& kernel, const Index& at, const Expr& total) {
  const Node& anchor = *kernel.group.anchor;
  const Formula formula = kernel.formula(anchor, at);
  const bool starts_plain = loop::same(formula.initial, identity_element(formula.combine, total.dtype()));
  const Expr reduced = starts_plain ? total : loop::apply(formula.combine, {total, formula.initial});
  kernel.define(anchor.output(), [&, reduced](const Index&) { return loop::cast(anchor.output().dtype(), reduced); });
  kernel.code.store(kernel.result.buffer(), kernel.result.offset(at), kernel.operand(kernel.group.root().output())(at));
}

}  // namespace ferrule::cuda
