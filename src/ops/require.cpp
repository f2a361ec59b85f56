#include "ops/require.h"

#include "graph/define_op.h"
#include "loop/simplify.h"

namespace ferrule::ops {
namespace {

void add_requirement(Inference& inference, const Dim& condition, const std::string& message, const Shape& values) {
  if (!condition.defined() || condition.dtype() != DType::Bool) throw model_error("it needs a condition");
  size_t places = 0;
  for (size_t at = message.find("{}"); at != std::string::npos; at = message.find("{}", at + 2)) ++places;
  if (places != values.size()) throw model_error("its message has {} places for {} values", places, values.size());
  inference.require(condition, message, values);
}

}  // namespace

TensorType Require::infer(Inference& inference, const TensorType& x) const {
  add_requirement(inference, condition, message, values);
  return x;
}

Formula Require::lower(const Index& at, const Operand& x) const { return x(at); }

std::vector<TensorType> Check::infer(Inference& inference, std::span<const TensorType> /*inputs*/) const {
  add_requirement(inference, condition, message, values);
  return {};
}

Value require(Value x, const Dim& condition, std::string message, std::vector<Dim> values) {
  return loop::can_prove(condition) ? x : add_node(Require{condition, std::move(message), std::move(values)}, {x});
}

void keep_requirements(const Node& node) {
  for (const auto& [condition, message, values] : node.requirements) {
    node.output().builder().add(Op::of(Check{condition, message, values}), {});
  }
}

void keep(Value x) { x.builder().add(Op::of(Check{}), {x}); }

void add_require_ops(OpTable& table) { add_ops<Require, Check>(table); }

}  // namespace ferrule::ops
