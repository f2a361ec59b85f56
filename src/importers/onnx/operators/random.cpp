#include <bit>

#include "importers/onnx/converter_table.h"
#include "ops/nn/common.h"
#include "ops/random.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

std::optional<int64_t> seed_of(const NodeContext& node) {
  return node.has("seed") ? std::bit_cast<int64_t>(node.real("seed")) : node.options().seed;
}

TensorType given_type(const NodeContext& node) {
  if (!node.has("shape")) throw model_error("it needs the attribute \"shape\"");
  return {node.dtype("dtype", DType::F32), to_shape(node.integers("shape"))};
}

TensorType type_like_input(const NodeContext& node) {
  return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
}

Value uniform(const NodeContext& node, const TensorType& type) {
  const double low = node.real("low", 0);
  const Value unit = ops::widened(ops::random_uniform(node.graph(), type, seed_of(node)));
  return ops::cast(unit * (node.real("high", 1) - low) + low, type.dtype);
}

Value normal(const NodeContext& node, const TensorType& type) {
  const Value unit = ops::random_normal(node.graph(), {accumulator_for(type.dtype), type.shape}, seed_of(node));
  return ops::cast(unit * node.real("scale", 1) + node.real("mean", 0), type.dtype);
}

Value convert_bernoulli(const NodeContext& node) {
  const Value chance = ops::widened(node.input(0));
  return ops::cast(ops::random_uniform(node.graph(), chance.type(), seed_of(node)) < chance,
                   type_like_input(node).dtype);
}

/// A sample is the number of running totals that a uniform point along the whole total has passed.
Value convert_multinomial(const NodeContext& node) {
  ops::require_rank(node.input(0), 2, "the input");
  const Value logits = ops::cast(node.input(0), DType::F64);
  const Value totals = ops::scan(loop::Operation::Add, ops::exp(logits - ops::reduce_max(logits, {1})), 1);
  const Shape shape = simplified({logits.dim(0), node.integer("sample_size", 1)});
  const Value points =
      ops::random_uniform(node.graph(), {DType::F64, shape}, seed_of(node)) * ops::reduce_max(totals, {1});
  const Value is_passed = ops::unsqueeze(totals, {1}) <= ops::unsqueeze(points, {2});
  return ops::squeeze(ops::reduce_sum(ops::cast(is_passed, node.dtype("dtype", DType::I32)), {2}), {2});
}

}  // namespace

void add_random_converters(ConverterTable& table) {
  table.add("Bernoulli", 15, convert_bernoulli);
  table.add("Multinomial", 7, convert_multinomial);
  table.add("RandomNormal", 1, [](const NodeContext& node) { return normal(node, given_type(node)); });
  table.add("RandomNormalLike", 1, [](const NodeContext& node) { return normal(node, type_like_input(node)); });
  table.add("RandomUniform", 1, [](const NodeContext& node) { return uniform(node, given_type(node)); });
  table.add("RandomUniformLike", 1, [](const NodeContext& node) { return uniform(node, type_like_input(node)); });
}

}  // namespace ferrule::onnx
