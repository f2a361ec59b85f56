#pragma once

#include <optional>
#include <vector>

#include "graph/value.h"

namespace ferrule::passes {

/// Constant weights less their zero point, of which each feature may have its own. Nothing is copied until asked for.
class CentredWeights {
 public:
  /// Nothing unless `value` is `ops::centred` of constants of that form.
  static std::optional<CentredWeights> of(Value value, int64_t feature_axis);

  /// Whether every difference is an int8.
  bool fit_in_bytes() const { return fit_in_bytes_; }
  /// The differences: as int8 if they fit, or as int16 or float32.
  Tensor as(DType dtype) const;
  /// The int32 total of each feature's differences.
  Tensor sums() const;

  /// Each difference is a signed code plus its feature's int32 offset.
  Tensor signed_codes() const;
  Tensor offsets() const;

 private:
  CentredWeights(Tensor codes, std::vector<int32_t> zero_points, int64_t feature_axis);
  /// Calls `visit(position, feature, code)` for each weight.
  void for_each(const auto& visit) const;

  Tensor codes_;
  std::vector<int32_t> zero_points_;
  int64_t feature_axis_;
  bool is_plain_;  ///< Signed codes, and zero points of 0.
  bool fit_in_bytes_ = true;
};

}  // namespace ferrule::passes
