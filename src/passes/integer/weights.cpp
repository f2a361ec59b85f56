#include "passes/integer/weights.h"

#include <algorithm>

#include "ops/quantization.h"
#include "passes/integer/codes.h"

namespace ferrule::passes {
namespace {

using enum DType;

template <typename Code>
void visit_codes(const Tensor& tensor, int64_t feature_axis, const auto& visit) {
  const auto* codes = reinterpret_cast<const Code*>(tensor.data());
  const int64_t features = tensor.shape()[feature_axis];
  const int64_t run = strides_of(tensor.shape())[feature_axis];
  for (int64_t start = 0; start < tensor.size(); start += features * run) {
    // Either way the inner loop is a long one.
    for (int64_t feature = 0; run == 1 && feature < features; ++feature)
      visit(start + feature, feature, codes[start + feature]);
    for (int64_t feature = 0; run > 1 && feature < features; ++feature) {
      for (int64_t i = start + feature * run; i < start + (feature + 1) * run; ++i) visit(i, feature, codes[i]);
    }
  }
}

}  // namespace

void CentredWeights::for_each(const auto& visit) const {
  if (is_signed(codes_.dtype())) return visit_codes<int8_t>(codes_, feature_axis_, visit);
  visit_codes<uint8_t>(codes_, feature_axis_, visit);
}

std::optional<CentredWeights> CentredWeights::of(Value value, int64_t feature_axis) {
  const std::optional<ops::Centred> centred = ops::match_centred(value);
  const Tensor zeros = centred ? known_elements(centred->zero_point) : Tensor();
  if (!zeros || zeros.size() == 0) return std::nullopt;
  const Tensor codes = known_elements(centred->codes);
  if (!codes || codes.size() == 0) return std::nullopt;

  const int64_t features = codes.shape()[feature_axis];
  const int64_t axis_in_zeros = feature_axis - value.rank() + std::ssize(zeros.shape());
  if (zeros.size() > 1 && (axis_in_zeros < 0 || zeros.shape()[axis_in_zeros] != zeros.size())) return std::nullopt;
  std::vector<int32_t> zero_points(features);
  for (int64_t i = 0; i < features; ++i) zero_points[i] = static_cast<int32_t>(zeros.at(i % zeros.size()).integer());
  return CentredWeights(codes, std::move(zero_points), feature_axis);
}

CentredWeights::CentredWeights(Tensor codes, std::vector<int32_t> zero_points, int64_t feature_axis)
    : codes_(std::move(codes)),
      zero_points_(std::move(zero_points)),
      feature_axis_(feature_axis),
      is_plain_(codes_.dtype() == I8 && std::ranges::count(zero_points_, 0) == std::ssize(zero_points_)) {
  if (is_plain_) return;
  int32_t beyond_a_byte = 0;
  for_each(
      [&](int64_t, int64_t feature, int code) { beyond_a_byte |= (code - zero_points_[feature] - INT8_MIN) >> 8; });
  fit_in_bytes_ = beyond_a_byte == 0;
}

Tensor CentredWeights::as(DType dtype) const {
  if (dtype == I8 && is_plain_) return codes_;
  const Tensor result = Tensor::allocate(dtype, codes_.shape());
  const auto fill = [&]<typename T>(T* to) {
    for_each([to, zeros = zero_points_.data()](int64_t i, int64_t feature, int code) {
      to[i] = static_cast<T>(code - zeros[feature]);
    });
  };
  if (dtype == I8) fill(result.mutable_data<int8_t>());
  if (dtype == I16) fill(result.mutable_data<int16_t>());
  if (dtype == F32) fill(result.mutable_data<float>());
  return result;
}

Tensor CentredWeights::sums() const {
  const int64_t features = std::ssize(zero_points_);
  const Tensor result = Tensor::allocate(I32, {features});
  // Unsigned, since they may wrap as the product's own sums do.
  auto* __restrict totals = result.mutable_data<uint32_t>();
  for (int64_t i = 0; i < features; ++i)
    totals[i] = static_cast<uint32_t>(-zero_points_[i] * (codes_.size() / features));
  for_each([totals](int64_t, int64_t feature, int code) { totals[feature] += code; });
  return result;
}

Tensor CentredWeights::signed_codes() const {
  if (codes_.dtype() == I8) return codes_;
  return CentredWeights(codes_, std::vector<int32_t>(zero_points_.size(), -INT8_MIN), feature_axis_).as(I8);
}

Tensor CentredWeights::offsets() const {
  const Tensor result = Tensor::allocate(I32, {std::ssize(zero_points_)});
  const int shift = codes_.dtype() == I8 ? 0 : -INT8_MIN;
  std::ranges::transform(zero_points_, result.mutable_data<int32_t>(), [&](int32_t zero) { return shift - zero; });
  return result;
}

}  // namespace ferrule::passes
