#include "bridges/fold_batch_norm.h"

#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/sources.h"

namespace ferrule::bridges {
namespace {

bool is_known_vector(Value value, int64_t size) {
  return value.constant() && value.constant().shape() == std::vector{size} && is_float(value.dtype());
}

Value fold(const Match<ops::BatchNorm>& norm, const Match<ops::Conv>& conv) {
  const Tensor& weights = conv[1].constant();
  // Weights that another node reads would be stored twice, and narrow ones would be rounded twice.
  if (!weights || weights.size() == 0 || weights.dtype() != DType::F32 || conv[1].uses() != 1) return {};
  const int64_t features = weights.shape().front();
  const auto is_known = [&](Value value) { return !value || is_known_vector(value, features); };
  if (!std::ranges::all_of(Values{conv[2], norm[1], norm[2], norm[3], norm[4]}, is_known)) return {};

  const Tensor new_weights = Tensor::allocate(DType::F32, weights.shape());
  const Tensor new_bias = Tensor::allocate(DType::F32, {features});
  const int64_t run = weights.size() / features;
  bool is_finite = true;
  for (int64_t feature = 0; feature < features; ++feature) {
    const auto entry = [&](Value vector) { return vector ? vector.constant().at(feature).real() : 0.0; };
    const double factor = entry(norm[1]) / std::sqrt(entry(norm[4]) + norm->epsilon);
    const auto store = [&](const Tensor& to, int64_t i, double value) {
      is_finite &= std::isfinite(to.mutable_data<float>()[i] = static_cast<float>(value));
    };
    store(new_bias, feature, (entry(conv[2]) - entry(norm[3])) * factor + entry(norm[2]));
    for (int64_t i = feature * run; i < (feature + 1) * run; ++i) store(new_weights, i, weights.get<float>(i) * factor);
  }
  if (!is_finite) return {};
  GraphBuilder& graph = conv[0].builder();
  graph.absorb_origin(*conv.node);
  return graph.add(conv.node->op, {conv[0], ops::constant(graph, new_weights), ops::constant(graph, new_bias)}).front();
}

}  // namespace

Program fold_batch_norm(const Program& program, FunctionRef<bool(const Node&)> must_keep) {
  return rewrite(program, [&](const Node& node) -> Values {
    if (node.op.as<ops::BatchNorm>() == nullptr) return {};
    const auto norm = match<ops::BatchNorm>(node.output());
    const auto conv = match<ops::Conv>(norm[0]);
    if (!conv || !can_absorb(norm[0]) || must_keep(node) || must_keep(*conv.node)) return {};
    const Value folded = fold(norm, conv);
    return folded ? Values{folded} : Values{};
  });
}

}  // namespace ferrule::bridges
