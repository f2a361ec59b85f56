#include "schedule/cpu/packed/rows.h"

#include "loop/simplify.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {

using loop::Expr;

PackedRows::PackedRows(KernelWriter& kernel)
    : code_(kernel.code),
      x_(with_channels_last(kernel, kernel.operand(kernel.stage.anchor->inputs[0]))),
      epilogue_(kernel),
      axes_(all_axes(kernel.result.rank() - 1)),
      count_(product(sizes_of(kernel.result.shape, axes_))) {}

loop::Buffer PackedRows::input(const Expr& row) const {
  return {code_.let("start", x_.origin.advanced(loop::simplify(x_.offset_of(axes_, row))).pointer)};
}

void PackedRows::walk_run(const loop::Buffer& input, const PackedPanels& weights, const Expr& run, int lanes,
                          Visit visit) const {
  code_.range("step", run * weights.run_length, (run + 1) * weights.run_length, lanes, [&](const Expr& step) {
    const Expr steps = loop::ramp(step, 1, lanes);
    const Expr mask = depth().is(weights.padded_depth()) ? Expr() : steps < depth();
    visit(steps, code_.let("values", input.load(steps, mask)));
  });
}

void PackedRows::store(const Expr& row, const Lanes& columns, const Expr& sum) const {
  epilogue_.store({epilogue_.bind(axes_, row), epilogue_.at().back(), columns}, sum);
}

}  // namespace ferrule::cpu
