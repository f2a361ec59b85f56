#include <algorithm>
#include <cmath>
#include <limits>

#include "base/tensor.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/sources.h"
#include "ops/window.h"
#include "os/pages.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

/// One of + - * /, with a constant on the right: a scalar, or a vector along the last axis.
struct AffineOp {
  loop::Operation function;
  Tensor operand;

  bool is_shift() const { return function == Operation::Add || function == Operation::Sub; }
};

// Products that cancel could overflow on their own if a larger factor moved into them.
constexpr int largest_factor = 1 << 16;

/// Whether `scaled` is as good a weight as the original: it has not overflowed, nor lost digits by underflowing.
template <typename T>
bool survives(T weight, T factor, T scaled) {
  const T size = std::abs(scaled);
  // Without branches, the loop over the weights is done in vectors.
  const bool is_precise = (size >= std::numeric_limits<T>::min()) | (weight == 0) | (factor == 0);
  return is_precise & (size <= std::numeric_limits<T>::max()) & (size <= std::abs(weight) * largest_factor);
}

/// Applies the step to each run of `run` weights, taking its factors in turn. False unless all survive it.
template <typename T, typename Function>
bool scale_runs(const Tensor& scaled, const Tensor& weights, const Tensor& factors, int64_t run, Function function) {
  T* __restrict to = scaled.mutable_data<T>();
  const auto scale = [&, from = weights.data()](int64_t i, T factor) {
    T weight;
    std::memcpy(&weight, from + i * sizeof(T), sizeof(T));
    to[i] = function(weight, factor);
    return survives(weight, factor, to[i]) ? 0 : 1;
  };
  const int64_t count = factors.size();
  int harmed = 0;
  for (int64_t start = 0; start < weights.size(); start += count * run) {
    if (run == 1) {
      for (int64_t k = 0; k < count; ++k) harmed |= scale(start + k, factors.get<T>(k));
      continue;
    }
    for (int64_t k = 0; k < count; ++k) {
      const T factor = factors.get<T>(k);
      for (int64_t i = start + k * run; i < start + (k + 1) * run; ++i) harmed |= scale(i, factor);
    }
  }
  return harmed == 0;
}

/// A copy of the weights with the step applied along `axis`, or a false tensor if that would harm one.
template <typename T>
Tensor scaled(const Tensor& weights, size_t axis, const AffineOp& step) {
  const Tensor result = Tensor::allocate(weights.dtype(), weights.shape());
  const int64_t run = step.operand.size() == 1 ? weights.size() : strides_of(weights.shape())[axis];
  const bool is_safe = step.function == Operation::Mul
                           ? scale_runs<T>(result, weights, step.operand, run, std::multiplies<T>())
                           : scale_runs<T>(result, weights, step.operand, run, std::divides<T>());
  return is_safe ? result : Tensor();
}

/// The axis of an operand that becomes the last axis of the result, or npos.
size_t feature_axis(const Node& product, size_t operand) {
  const auto* matmul = product.op.as<MatMul>();
  if (matmul == nullptr) return operand == 1 ? 0 : std::string::npos;
  const Subscripts letters = Subscripts::parse(matmul->equation);
  return (operand == 0 ? letters.lhs : letters.rhs).find(letters.result.back());
}

/// Replaces the weights among `inputs`, if they can take the step.
bool scale_weights(const Node& product, Values& inputs, const AffineOp& step) {
  // Narrow weights would be rounded a second time.
  const DType dtype = step.operand.dtype();
  if ((dtype != DType::F32 && dtype != DType::F64) || !is_finite(step.operand)) return false;
  for (const size_t operand : {1, 0}) {
    const Value weights = inputs[operand];
    const size_t axis = feature_axis(product, operand);
    // Weights that another node reads would be stored twice.
    if (!made_by<ops::Constant>(weights) || weights.uses() != 1) continue;
    if (axis == std::string::npos && step.operand.size() != 1) continue;
    const Tensor result = (dtype == DType::F32 ? scaled<float> : scaled<double>)(weights.constant(), axis, step);
    if (!result) return false;
    release_pages(weights.constant());
    inputs[operand] = constant(weights.builder(), result);
    return true;
  }
  return false;
}

/// The step's operand with one element for each of the features.
Value per_feature(GraphBuilder& graph, const AffineOp& step, int64_t features) {
  const Tensor& c = step.operand;
  return constant(graph, c.size() == features ? c.reshaped({features}) : Tensor::filled({features}, c.at(0)));
}

bool holds_integers(Value x) {
  if (const auto moved = match<Transpose>(x)) return holds_integers(moved[0]);
  const auto converted = match<ops::Cast>(x);
  return converted && is_integer(converted[0].dtype());
}

/// Does the step inside the product that makes `x`.
Value fold(Value x, const AffineOp& step) {
  if (x.rank() == 0 || !can_absorb(x)) return {};
  if (const auto reshaped = match<Reshape>(x)) {
    if (reshaped[0].rank() == 0 || !loop::same(reshaped[0].dim(-1), x.dim(-1))) return {};
    const Value folded = fold(reshaped[0], step);
    return folded ? reshape(folded, x.shape()) : Value();
  }
  if (!made_by<MatMul>(x) && !made_by<Convolve>(x)) return {};

  GraphBuilder& graph = x.builder();
  const Node& product = *x.producer();
  const std::optional<int64_t> features = x.dim(-1).integer();
  const bool has_bias = product.inputs.size() == 3;
  Values inputs = product.inputs;
  if (!features || (has_bias && is_narrow_float(x.dtype()))) return {};
  // A quantised depthwise convolution's bias takes off the zero point, and cancels only while the sums are exact.
  if (has_bias && made_by<Convolve>(x) && inputs[1].dim(1).is(1) && holds_integers(inputs[0])) return {};
  if (!step.is_shift() && !scale_weights(product, inputs, step)) return {};

  if (has_bias) {
    inputs[2] = elementwise(step.function, {inputs[2], per_feature(graph, step, *features)});
  } else if (step.is_shift()) {
    const Value shift = per_feature(graph, step, *features);
    inputs.push_back(step.function == Operation::Add ? shift : -shift);
  }
  graph.absorb_origin(product);
  return graph.add(product.op, inputs).front();
}

bool runs_along_last_axis(const Tensor& c) { return c && (c.shape().empty() || c.shape().back() == c.size()); }

/// x and the step, if y is x with a constant added, taken off, multiplied or divided, and has the same shape.
std::optional<std::pair<Value, AffineOp>> as_affine(Value y) {
  const auto f = match<Elementwise>(y);
  if (!f) return std::nullopt;
  const bool commutes = f->function == Operation::Add || f->function == Operation::Mul;
  if (!commutes && f->function != Operation::Sub && f->function != Operation::Div) return std::nullopt;
  const bool is_swapped = commutes && !f[1].constant();
  const Value x = f[is_swapped ? 1 : 0];
  const Tensor& c = f[is_swapped ? 0 : 1].constant();
  if (!runs_along_last_axis(c) || !same(x.shape(), y.shape())) return std::nullopt;
  return std::pair(x, AffineOp{f->function, c});
}

Value fold_into_product(Value y) {
  const auto affine = as_affine(y);
  return affine ? fold(affine->first, affine->second) : Value();
}

/// x * c or x / c, for a constant float32 scalar c that no other node's work depends on.
std::optional<std::pair<Value, AffineOp>> as_scaled(Value y) {
  const auto affine = as_affine(y);
  if (!affine || !can_absorb(y) || affine->second.is_shift()) return std::nullopt;
  const Tensor& c = affine->second.operand;
  return c.size() == 1 && c.dtype() == DType::F32 ? affine : std::nullopt;
}

/// Moves the scales at the end of an activation, such as the sixth of a hard-swish, into the convolution that reads it.
/// A shift cannot follow them, since the padding has none, and is scaled instead: x * c + d = (x + d / c) * c.
Value fold_scale_of_input(Value y) {
  const auto convolution = match<Convolve>(y);
  if (!convolution || y.dtype() != DType::F32) return {};
  Value x = convolution[0];
  double shift = 0;
  if (const auto sum = match_function(Operation::Add, x); sum && can_absorb(x) && same(sum[0].shape(), x.shape())) {
    const Tensor& d = sum[1].constant();
    if (!d || d.size() != 1) return {};
    shift = d.at(0).real();
    x = sum[0];
  }
  double scale = 1;
  while (const auto step = as_scaled(x)) {
    const double c = step->second.operand.at(0).real();
    scale = step->second.function == Operation::Mul ? scale * c : scale / c;
    x = step->first;
  }
  // Only a product is taken, as a gated activation is. What else is scaled may be integers, which must stay exact.
  const bool is_modest = std::abs(scale) >= 1.0 / largest_factor && std::abs(shift) <= largest_factor;
  if (scale == 1 || !is_modest || !match_function(Operation::Mul, x)) return {};

  Values inputs = convolution.node->inputs;
  const AffineOp step{Operation::Mul, Tensor::filled({}, Scalar::of_real(DType::F32, scale))};
  if (!made_by<ops::Constant>(inputs[1]) || inputs[1].uses() != 1 || !scale_weights(*convolution.node, inputs, step))
    return {};
  inputs[0] = shift == 0 ? x : x + shift / scale;
  return y.builder().add(convolution.node->op, inputs).front();
}

Value fold_norm(const Match<BatchNorm>& norm, const Match<Conv>& conv) {
  const Tensor& weights = conv[1].constant();
  if (!weights || weights.size() == 0 || weights.dtype() != DType::F32 || conv[1].uses() != 1) return {};
  const int64_t features = weights.shape().front();
  const auto is_known = [&](Value vector) {
    return !vector ||
           (vector.constant() && vector.constant().shape() == std::vector{features} && is_float(vector.dtype()));
  };
  if (!std::ranges::all_of(Values{conv[2], norm[1], norm[2], norm[3], norm[4]}, is_known)) return {};

  const Tensor factors = Tensor::allocate(DType::F32, {features});
  const Tensor bias = Tensor::allocate(DType::F32, {features});
  for (int64_t i = 0; i < features; ++i) {
    const auto entry = [&](Value vector) { return vector ? vector.constant().at(i).real() : 0.0; };
    const double factor = entry(norm[1]) / std::sqrt(entry(norm[4]) + norm->epsilon);
    factors.mutable_data<float>()[i] = static_cast<float>(factor);
    bias.mutable_data<float>()[i] = static_cast<float>((entry(conv[2]) - entry(norm[3])) * factor + entry(norm[2]));
  }
  const Tensor folded = is_finite(bias) ? scaled<float>(weights, 0, {Operation::Mul, factors}) : Tensor();
  if (!folded) return {};
  GraphBuilder& graph = conv[0].builder();
  graph.absorb_origin(*conv.node);
  return graph.add(conv.node->op, {conv[0], constant(graph, folded), constant(graph, bias)}).front();
}

}  // namespace

Program fold_batch_norm(const Program& program, FunctionRef<bool(const Node&)> must_keep) {
  return rewrite(program, [&](const Node& node) -> Values {
    if (!is_any<BatchNorm>(node)) return {};
    const auto conv = match<Conv>(node.inputs[0]);
    if (!conv || !can_absorb(node.inputs[0]) || must_keep(node) || must_keep(*conv.node)) return {};
    const Value folded = fold_norm(match<BatchNorm>(node.output()), conv);
    return folded ? Values{folded} : Values{};
  });
}

Program fold_affine(const Program& program) {
  return rewrite(program, first_of({fold_into_product, fold_scale_of_input}));
}

}  // namespace ferrule::passes
