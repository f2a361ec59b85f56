#include "importers/onnx/operators/post_transform.h"

#include <numbers>

#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

Value softmax_of_rows(Value scores) {
  const Value powers = ops::exp(scores - ops::reduce_max(scores, {1}));
  return powers / ops::reduce_sum(powers, {1});
}

/// A score within 1e-7 of zero takes no share of the total, and is only scaled.
Value softmax_of_nonzeros(Value scores) {
  const Value highest = ops::reduce_max(scores, {1});
  const Value counts = ops::abs(scores) > static_cast<double>(1e-7F);
  const Value powers = ops::exp(ops::select(counts, scores, 0.0) - highest);
  return ops::select(counts, powers, scores * powers) / ops::reduce_sum(ops::select(counts, powers, 0.0), {1});
}

/// Winitzki's approximation of the inverse error function. It is good only to 2e-3, so an exact one would disagree
/// with ONNX Runtime.
Value approximate_inverse_erf(Value x) {
  constexpr float a = 0.147F;
  const Value logarithm = ops::log((1.0 - x) * (1.0 + x));
  const Value middle = 2 / (std::numbers::pi_v<float> * a) + 0.5 * logarithm;
  const Value magnitude = ops::sqrt(ops::sqrt(middle * middle - (1 / a) * logarithm) - middle);
  return ops::select(x < 0.0, -magnitude, magnitude);
}

}  // namespace

PostTransform post_transform_of(const NodeContext& node) {
  const std::string name = node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (name == "SOFTMAX") return PostTransform::Softmax;
  if (name == "LOGISTIC") return PostTransform::Logistic;
  if (name == "SOFTMAX_ZERO") return PostTransform::SoftmaxZero;
  return name == "PROBIT" ? PostTransform::Probit : PostTransform::None;
}

Value post_transform(PostTransform transform, Value scores) {
  switch (transform) {
    case PostTransform::None: break;
    case PostTransform::Softmax: return softmax_of_rows(scores);
    case PostTransform::Logistic: return ops::sigmoid(scores);
    case PostTransform::SoftmaxZero: return softmax_of_nonzeros(scores);
    case PostTransform::Probit: return std::numbers::sqrt2 * approximate_inverse_erf(2.0 * scores - 1.0);
  }
  return scores;
}

}  // namespace ferrule::onnx
