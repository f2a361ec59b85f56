#include <algorithm>
#include <cfloat>
#include <limits>

#include "network.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

constexpr Check is_finite{std::numeric_limits<float>::lowest()};
/// Softmax is right about -infinity, which masks are made of.
constexpr Check is_below_infinity{-std::numeric_limits<float>::infinity()};

Algorithm algorithm_of(const Step& step) {
  return std::visit(
      [](const auto& operation) {
        if constexpr (requires { operation.algorithm; }) return operation.algorithm;
        return undef;
      },
      step.operation);
}

bool is_among(Algorithm algorithm, std::initializer_list<Algorithm> some) {
  return std::ranges::count(some, algorithm) > 0;
}

bool needs_finite_operands(const Step& step) {
  const Algorithm algorithm = algorithm_of(step);
  if (step.as<Eltwise>() != nullptr) return !is_among(algorithm, {eltwise_linear, eltwise_abs, eltwise_sqrt});
  return is_among(algorithm, {binary_max, binary_min, pooling_max, reduction_max, reduction_min});
}

/// From finite operands, and other than by the overflow of a sum or product.
bool may_give_non_finite(const Step& step) {
  return step.as<Softmax>() != nullptr || step.as<LayerNorm>() != nullptr || step.as<ResponseNorm>() != nullptr ||
         is_among(algorithm_of(step), {binary_div, eltwise_sqrt, eltwise_exp, eltwise_log, eltwise_pow});
}

}  // namespace

void add_checks(Network& network) {
  // From the last step to the first, the duty to be finite passes from a result to its operands where it can.
  std::vector<bool> must_be_finite(network.tensors.size());
  std::vector<Step> reversed;
  const auto check = [&](const Check& what, Id tensor) { reversed.push_back({what, {tensor}, tensor, {}, {}}); };
  for (auto step = network.steps.rbegin(); step != network.steps.rend(); ++step) {
    const bool is_source = may_give_non_finite(*step);
    if (must_be_finite[step->output] && is_source) check(is_finite, step->output);
    if (needs_finite_operands(*step) || (must_be_finite[step->output] && !is_source)) {
      for (const Id input : step->inputs) must_be_finite[input] = true;
    }
    reversed.push_back(*step);
    if (step->as<Softmax>() != nullptr) check(is_below_infinity, step->inputs[0]);
  }
  for (const Id input : network.inputs) {
    if (must_be_finite[input]) check(is_finite, input);
  }
  // A constant is checked now, and at run time only to fail there.
  for (Id id = 0; id < network.tensors.size(); ++id) {
    const auto& [shape, constant] = network.tensors[id];
    if (must_be_finite[id] && constant && !is_finite.holds(constant.get(), element_count(shape))) check(is_finite, id);
  }
  network.steps.assign(reversed.rbegin(), reversed.rend());
}

bool Check::holds(const float* elements, size_t count) const {
  const float low = lowest;
  int outliers = 0;
#pragma omp simd reduction(| : outliers)
  for (size_t i = 0; i < count; ++i) {
    outliers |= static_cast<int>(elements[i] < low) | static_cast<int>(!(elements[i] <= FLT_MAX));
  }
  return outliers == 0;
}

}  // namespace ferrule::onednn
