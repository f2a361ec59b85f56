#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"

/// Exact products of bytes on x86 without VNNI.
///
/// The one instruction that multiplies bytes there, vpmaddubsw, sums two products into 16 bits and saturates. But the
/// weights are known. A 16-bit lane cannot overflow, whatever the input, while the positive weights that it meets total
/// at most 128, and the negative ones too. Most weights are small, so a lane can often take several steps before it is
/// widened. The few weights that would break the rule are moved out of the panel, into extra steps of their own.
namespace ferrule::cpu {

/// The steps that a lane should take before it is widened, or 0 if so many weights are large that 16-bit factors are
/// faster. It divides the number of words along `depth_axis`.
int best_short_steps(const Tensor& weights, int64_t depth_axis);

/// Steps that are taken a second time, with the weights that were moved out.
struct ExtraSteps {
  std::vector<int8_t> rows;    ///< One row of a panel for each.
  std::vector<int32_t> steps;  ///< Which step of its panel each repeats.
};

/// Makes `rows`, which one 16-bit sum will take from step `first` on, keep the rule. Appends to `extra`.
void move_out_large_weights(std::span<int8_t> rows, int64_t row_bytes, int32_t first, ExtraSteps& extra);

}  // namespace ferrule::cpu
