#include "ops/log_scan.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"

namespace ferrule::ops {

using loop::Expr;
using loop::Operation;

TensorType LogScan::infer(Inference&, const TensorType& x) const {
  if (!is_float(x.dtype)) throw model_error("it takes floats, not {}", to_string(x));
  if (axis < 0 || axis >= x.rank()) throw model_error("a tensor of rank {} has no axis {}", x.rank(), axis);
  return x;
}

void LogScan::emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const {
  loop::Builder& code = writer.code;
  // exp(a - b), which is 1 also when both are the same infinity.
  const auto ratio = [](const Expr& a, const Expr& b) {
    return loop::select(a == b, 1.0, loop::apply(Operation::Exp, {a - b}));
  };
  Shape lines = x.shape;
  lines[axis] = 1;
  writer.for_each(lines, {}, [&](Index at) {
    // The sum so far is total * exp(peak). Doubles keep the small terms that follow a large one.
    const Expr peak = code.local("peak", identity_element(Operation::Max, DType::F64));
    const Expr total = code.local("total", loop::constant(DType::F64, 0));
    code.repeat("k", x.shape[axis], [&](const Expr& k) {
      at[axis] = k;
      const Expr element = code.let("element", loop::cast(DType::F64, x(at)));
      const Expr new_peak = code.let("new_peak", loop::max(peak, element));
      code.assign(total, total * ratio(peak, new_peak) + ratio(element, new_peak));
      code.assign(peak, new_peak);
      code.store(result.buffer(), result.offset(at), loop::cast(x.dtype, peak + loop::apply(Operation::Log, {total})));
    });
  });
}

Value log_scan(Value x, int64_t axis) { return add_node(LogScan{normalise_axis(axis, x.rank())}, {x}); }

void add_log_scan_ops(OpTable& table) { add_ops<LogScan>(table); }

}  // namespace ferrule::ops
