#include "ops/require.h"

#include "graph/define_op.h"
#include "loop/simplify.h"

namespace ferrule::ops {

TensorType Require::infer(Inference& inference, const TensorType& x) const {
  if (!condition.defined() || condition.dtype() != DType::Bool) throw model_error("it needs a condition");
  size_t places = 0;
  for (size_t at = message.find("{}"); at != std::string::npos; at = message.find("{}", at + 2)) ++places;
  if (places != values.size()) throw model_error("its message has {} places for {} values", places, values.size());
  inference.require(condition, message, values);
  return x;
}

Formula Require::lower(const Index& at, const Operand& x) const { return x(at); }

Value require(Value x, const Dim& condition, std::string message, std::vector<Dim> values) {
  return loop::can_prove(condition) ? x : add_node(Require{condition, std::move(message), std::move(values)}, {x});
}

void add_require_ops(OpTable& table) { add_ops<Require>(table); }

}  // namespace ferrule::ops
