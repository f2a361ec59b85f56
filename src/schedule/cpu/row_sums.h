#pragma once

#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// The sums along each row of a kernel's images, with which squeeze-excite's pool starts. A run of pixels is summed as
/// soon as it is stored, so the images need not come back from memory.
class RowSums {
 public:
  /// Each row comes in `runs` runs. No other temporary may be asked for from now on.
  RowSums(KernelWriter& kernel, const Dim& runs);

  /// `row` counts those of all the images.
  void add_run(const loop::Expr& row, const loop::Expr& run, const loop::Expr& first, const loop::Expr& count) const;
  /// After the last run, on all threads.
  void finish() const;

 private:
  void add_up(const loop::Buffer& sums, const loop::Buffer& pixels, const loop::Expr& count, const Dim& most,
              DType accumulator) const;

  KernelWriter& kernel_;
  const Dim runs_;
  const Dim rows_;
  const Dim channels_;
  loop::Buffer of_runs_;
  loop::Buffer of_rows_;
};

}  // namespace ferrule::cpu
