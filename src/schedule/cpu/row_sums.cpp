#include "schedule/cpu/row_sums.h"

#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {

using loop::Expr;

RowSums::RowSums(KernelWriter& kernel, const Dim& runs)
    : kernel_(kernel),
      runs_(runs),
      rows_(kernel.result.dim(0) * kernel.result.dim(1)),
      channels_(kernel.result.dim(3)) {
  if (!runs.is(1)) of_runs_ = kernel.temporary({DType::F32, {rows_, runs, channels_}}).buffer();
  of_rows_ = kernel.temporary(kernel.group.row_sums().type()).buffer();
  if (runs.is(1)) of_runs_ = of_rows_;
}

void RowSums::add_run(const Expr& row, const Expr& run, const Expr& first, const Expr& count) const {
  const Dim& width = kernel_.result.dim(2);
  add_up(of_runs_.advanced((row * runs_ + run) * channels_),
         kernel_.result.buffer().advanced((row * width + first) * channels_), count, width, DType::F32);
}

void RowSums::finish() const {
  if (runs_.is(1)) return;
  // In float64, so that the two sums together are no less accurate than one.
  spread(kernel_, {rows_}, loop::estimate(runs_ * channels_) / kernel_.lanes(), [&](const Index& row) {
    add_up(of_rows_.advanced(row[0] * channels_), of_runs_.advanced(row[0] * runs_ * channels_), runs_, runs_,
           DType::F64);
  });
}

void RowSums::add_up(const loop::Buffer& sums, const loop::Buffer& pixels, const Expr& count, const Dim& most,
                     DType accumulator) const {
  loop::Builder& code = kernel_.code;
  const int lanes = accumulator == DType::F32 ? independent_sums * kernel_.lanes() : kernel_.lanes();
  for_each_vector(code, 0, channels_, lanes, [&](const Lanes& channels) {
    Accumulators total(code, loop::Operation::Add, {accumulator, lanes}, 1, most);
    code.repeat("pixel", count, [&](const Expr& pixel) {
      total.add(0, loop::cast(accumulator, pixels.load(channels.positions(pixel * channels_), channels.mask)));
      total.end_step();
    });
    code.store(sums, channels.positions(), loop::cast(DType::F32, total.total(0)), channels.mask);
  });
}

}  // namespace ferrule::cpu
