#pragma once

#include "schedule/cpu/winograd/weights.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// Finds the windows of one patch that must be summed directly.
///
/// Winograd's transforms mix a whole patch, so each result has rounding errors from all of it, while its error may only
/// be 1e-4 of the sum of |x * w| over its own window. A window's mass, a weighted sum of its magnitudes, stands for
/// that sum. The patch's energy, a weighted sum of its squares, stands for the square of the error. So a window fails
/// if it is far fainter than its patch, if a few inputs are all that it has, or if the patch holds NaN or infinity.
class RangeCheck {
 public:
  /// For the group's anchor.
  RangeCheck(KernelWriter& kernel, const CheckedPlan& checked);

  /// `pixels` are the channels of each point in one row of one plane of the patch. A row's planes come in order.
  void measure_row(const loop::Expr& row, const loop::Expr& plane, std::span<const loop::Buffer> pixels);
  /// An int32 with a bit for each window that fails, in row-major order. `transformed` is the transformed patch.
  loop::Expr failures(const loop::Buffer& transformed, int64_t length);

 private:
  loop::Expr window_masses(int row);
  loop::Expr is_all_zero(const loop::Buffer& values, int64_t length);

  loop::Builder& code_;
  const WinogradPlan& plan_;
  const int lanes_;
  const loop::Buffer scales_;
  const loop::Buffer pixel_masses_;
  const loop::Expr energy_;
};

}  // namespace ferrule::cpu
