#include "precision/int8/weights.h"

#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/window.h"
#include "passes/product_operands.h"

namespace ferrule::precision {
namespace {

using namespace ops;
using enum DType;

constexpr int64_t most_terms = INT32_MAX / (UINT8_MAX * INT8_MAX);

Tensor in_float32(const Tensor& tensor) {
  if (tensor.dtype() == F32) return tensor;
  const Tensor wide = Tensor::allocate(F32, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) wide.mutable_data<float>()[i] = static_cast<float>(tensor.at(i).real());
  return wide;
}

float scale_for(std::span<const float> weights, double spread) {
  float largest = 0;
  double squares = 0;
  for (const float weight : weights) {
    largest = std::max(largest, std::abs(weight));
    squares += static_cast<double>(weight) * weight;
  }
  const double typical = std::sqrt(squares / static_cast<double>(weights.size()));
  const float scale = std::max(largest / INT8_MAX, static_cast<float>(typical / spread));
  return std::isnormal(scale) ? scale : 1;
}

/// Neighbouring taps see much the same input, so their errors should cancel. While they add up to more than half a
/// step, the tap that is nearest to the middle is rounded the other way.
void round_taps(std::span<const float> exact, int8_t* codes) {
  constexpr float anchor = 0x1.8p23F;  // Adding it rounds to a whole number, with no call.
  float excess = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    codes[i] = static_cast<int8_t>((exact[i] + anchor) - anchor);
    excess += static_cast<float>(codes[i]) - exact[i];
  }
  while (std::abs(excess) > 0.5F) {
    const float sign = std::copysign(1.0F, excess);
    const auto error_of = [&](size_t i) { return sign * (static_cast<float>(codes[i]) - exact[i]); };
    size_t worst = 0;
    for (size_t i = 1; i < exact.size(); ++i) worst = error_of(i) > error_of(worst) ? i : worst;
    codes[worst] = static_cast<int8_t>(std::clamp(codes[worst] - static_cast<int>(sign), -INT8_MAX, INT8_MAX));
    excess -= sign;
  }
}

}  // namespace

std::optional<WeightedProduct> WeightedProduct::of(const Node& node) {
  const auto* convolve = node.op.as<Convolve>();
  if (!is_product(node) || node.output().dtype() != F32) return std::nullopt;
  WeightedProduct product;
  product.weights_ = passes::stored_weights(node.inputs[1]);
  if (!product.weights_ || product.weights_.size() == 0) return std::nullopt;
  if (convolve != nullptr) {
    product.groups_ = convolve->groups;
    product.channel_axis_ = node.inputs[0].rank() - 1;
  } else {
    const std::optional<MatrixProduct> matrices = MatrixProduct::of(node);
    if (!matrices || matrices->is_swapped || matrices->right.rank() != 2 || matrices->steps.size() != 1)
      return std::nullopt;
    product.has_features_last_ = matrices->letters.rhs.back() == matrices->column;
    product.channel_axis_ = axes_of(matrices->steps, matrices->letters.lhs).front();
  }
  const int64_t features = product.weights_.shape()[product.has_features_last_ ? 1 : 0];
  return product.weights_.size() / features <= most_terms ? std::optional(product) : std::nullopt;
}

Tensor WeightedProduct::by_feature() const {
  return in_float32(has_features_last_ ? weights_.transposed(Axes{1, 0}) : weights_);
}

std::vector<double> WeightedProduct::power_by_channel() const {
  const Tensor weights = by_feature();
  const int64_t features = weights.shape()[0];
  const int64_t channels = weights.shape()[1];
  const int64_t taps = weights.size() / (features * channels);
  std::vector<double> power(channels * groups_);
  for (int64_t feature = 0, i = 0; feature < features; ++feature) {
    double* group = &power[feature / (features / groups_) * channels];
    for (int64_t c = 0; c < channels; ++c) {
      for (const int64_t end = i + taps; i < end; ++i) {
        const double weight = weights.get<float>(i);
        group[c] += weight * weight;
      }
    }
  }
  return power;
}

RoundedWeights WeightedProduct::rounded(const InputCoding& coding, double spread) const {
  const Tensor weights = by_feature();
  const int64_t features = weights.shape()[0];
  const int64_t channels = weights.shape()[1];
  const int64_t terms = weights.size() / features;
  const int64_t taps = terms / channels;
  const RoundedWeights result{Tensor::allocate(I8, weights.shape()), Tensor::allocate(I32, {features}),
                              Tensor::allocate(F32, {features}), Tensor::allocate(F32, {features})};
  std::vector<float> row(terms);
  for (int64_t feature = 0; feature < features; ++feature) {
    const int64_t first_channel = feature / (features / groups_) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = c * taps; i < (c + 1) * taps; ++i)
        row[i] = weights.get<float>(feature * terms + i) * coding.scales[first_channel + c];
    }
    const float scale = scale_for(row, spread);
    for (float& weight : row) weight /= scale;

    int8_t* codes = result.codes.mutable_data<int8_t>() + feature * terms;
    int32_t total = 0;
    double drift = 0;
    for (int64_t c = 0; c < channels; ++c) {
      round_taps(std::span(row).subspan(c * taps, taps), codes + c * taps);
      const double mean_code = coding.means[first_channel + c] / coding.scales[first_channel + c];
      for (int64_t i = c * taps; i < (c + 1) * taps; ++i) {
        total += codes[i];
        drift += (row[i] - static_cast<float>(codes[i])) * mean_code;
      }
    }
    result.starts.mutable_data<int32_t>()[feature] = -coding.zero_point * total;
    result.scales.mutable_data<float>()[feature] = scale;
    result.drifts.mutable_data<float>()[feature] = static_cast<float>(drift * scale);
  }
  return result;
}

}  // namespace ferrule::precision
