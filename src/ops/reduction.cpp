#include "ops/reduction.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

void require_combinable(loop::Operation combine, DType dtype) {
  loop::apply(combine, {identity_element(combine, dtype), loop::variable("x", dtype)});
}

}  // namespace

TensorType Reduce::infer(Inference&, const TensorType& x) const {
  require_combinable(combine, x.dtype);
  if (axes != normalise_axes(axes, x.rank())) throw model_error("the axes must count from 0 and ascend");
  TensorType result = x;
  for (const int64_t axis : axes) result.shape[axis] = 1;
  return result;
}

Formula Reduce::lower(const Index& at, const Operand& x) const {
  Index source = at;
  std::vector<ReductionAxis> over;
  for (const int64_t axis : axes) source[axis] = over.emplace_back(ReductionAxis::over(x.shape[axis])).variable;
  return {combine, std::move(over), loop::cast(accumulator(x.dtype), x(source))};
}

DType Reduce::accumulator(DType dtype) const {
  // Generators keep a long sum from drifting by its order, but a product's roundings add up in any order.
  return combine == loop::Operation::Mul && is_float(dtype) ? DType::F64 : accumulator_for(dtype);
}

TensorType Scan::infer(Inference&, const TensorType& x) const {
  require_combinable(combine, x.dtype);
  require_axis(axis, x.rank());
  return x;
}

void Scan::emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const {
  loop::Builder& code = writer.code;
  Shape lines = x.shape;
  lines[axis] = 1;
  writer.for_each(lines, {}, [&](Index at) {
    const Expr total = code.local("total", identity_element(combine, accumulator(x.dtype)));
    code.repeat("k", x.shape[axis], [&](const Expr& k) {
      at[axis] = k;
      const Index element = visited(at, x.shape);
      const Expr next = code.let("next", loop::apply(combine, {total, loop::cast(total.dtype(), x(element))}));
      code.store(result.buffer(), result.offset(element), loop::cast(x.dtype, exclusive ? total : next));
      code.assign(total, next);
    });
  });
}

Index Scan::visited(Index at, const Shape& shape) const {
  if (reverse) at[axis] = shape[axis] - 1 - at[axis];
  return at;
}

TensorType LogScan::infer(Inference&, const TensorType& x) const {
  if (!is_float(x.dtype)) throw model_error("it takes floats, not {}", to_string(x));
  require_axis(axis, x.rank());
  return x;
}

void LogScan::emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const {
  loop::Builder& code = writer.code;
  // exp(a - b), which is 1 also when both are the same infinity.
  const auto ratio = [](const Expr& a, const Expr& b) {
    return loop::select(a == b, 1.0, loop::apply(loop::Operation::Exp, {a - b}));
  };
  Shape lines = x.shape;
  lines[axis] = 1;
  writer.for_each(lines, {}, [&](Index at) {
    // The sum so far is total * exp(peak). Doubles keep the small terms that follow a large one.
    const Expr peak = code.local("peak", identity_element(loop::Operation::Max, DType::F64));
    const Expr total = code.local("total", loop::constant(DType::F64, 0));
    code.repeat("k", x.shape[axis], [&](const Expr& k) {
      at[axis] = k;
      const Expr element = code.let("element", loop::cast(DType::F64, x(at)));
      const Expr new_peak = code.let("new_peak", loop::max(peak, element));
      code.assign(total, total * ratio(peak, new_peak) + ratio(element, new_peak));
      code.assign(peak, new_peak);
      code.store(result.buffer(), result.offset(at),
                 loop::cast(x.dtype, peak + loop::apply(loop::Operation::Log, {total})));
    });
  });
}

Value reduce(loop::Operation combine, Value x, Axes axes) {
  return axes.empty() ? x : add_node(Reduce{combine, normalise_axes(std::move(axes), x.rank())}, {x});
}

Value reduce_mean(Value x, Axes axes) {
  Shape reduced;
  for (const int64_t axis : axes) reduced.push_back(x.dim(axis));
  // In a narrow float the sum and the count can overflow where the mean does not.
  const DType wide = accumulator_for(x.dtype());
  const Value count = from_contents(x.builder(), wide, {product(reduced)}, {});
  return cast(reduce_sum(cast(x, wide), std::move(axes)) / count, x.dtype());
}

Value scan(loop::Operation combine, Value x, int64_t axis, bool exclusive, bool reverse) {
  return add_node(Scan{combine, normalise_axis(axis, x.rank()), exclusive, reverse}, {x});
}

Value log_scan(Value x, int64_t axis) { return add_node(LogScan{normalise_axis(axis, x.rank())}, {x}); }

void add_reduction_ops(OpTable& table) { add_ops<Reduce, Scan, LogScan>(table); }

}  // namespace ferrule::ops
