#include "bridges/layers/operands.h"

#include "graph/match.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"

namespace ferrule::bridges {
namespace {

/// The same elements in this type, if they were cast from it and have only been moved since.
Value before_widening(Value x, DType dtype) {
  if (const auto cast = match<ops::Cast>(x)) return cast[0].dtype() == dtype ? cast[0] : Value();
  if (!match<ops::Reshape>(x) && !match<ops::Transpose>(x)) return {};
  const Value source = before_widening(x.producer()->inputs[0], dtype);
  return source ? x.builder().add(x.producer()->op, {source}).front() : Value();
}

}  // namespace

Value transposed(Value x, const Axes& permutation) {
  const auto inner = match<ops::Transpose>(x);
  return inner ? transposed(inner[0], ops::permuted(inner->permutation, permutation)) : ops::transpose(x, permutation);
}

Value rounded(Value x, DType dtype) {
  if (x.constant() || x.dtype() == dtype) return x;
  const Value narrow = before_widening(x, dtype);
  return narrow ? narrow : ops::cast(x, dtype);
}

bool applies(const Node* node, loop::Operation function) {
  const auto* op = node == nullptr ? nullptr : node->op.as<ops::Elementwise>();
  return op != nullptr && op->function == function;
}

}  // namespace ferrule::bridges
