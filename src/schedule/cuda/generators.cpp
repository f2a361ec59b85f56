#include "schedule/cuda/generators.h"

#include <algorithm>

#include "graph/procedure_writer.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "schedule/cuda/sums.h"
#include "schedule/fusion/access.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

void write_elementwise(KernelWriter& kernel) {
  const Operand value = kernel.operand(kernel.stage.root().output());
  const Shape& shape = kernel.result.shape;
  const Lanes lanes = has_branch(value(index_variables(shape))) ? Lanes() : lanes_for(kernel.target, shape);
  spread(kernel.code, shape, lanes,
         [&](const Index& at) { store_result(kernel, lanes, at, lanes.values(kernel.code, value(at))); });
}

/// Gives each position a thread, or each line of them where their order matters.
class SpreadingWriter : public ProcedureWriter {
 public:
  using ProcedureWriter::ProcedureWriter;

  void for_each(const Shape& shape, std::optional<int64_t> ordered_axis, Body body) override {
    if (!ordered_axis) return spread(code, shape, body);
    Shape lines = shape;
    lines[*ordered_axis] = int64_t{1};
    spread(code, lines, [&](Index at) {
      code.repeat("k", shape[*ordered_axis], [&](const Expr& k) {
        at[*ordered_axis] = k;
        body(at);
      });
    });
  }
};

/// Neighbouring threads have neighbouring features, so constant weights are laid out as [taps..., channels, features].
void put_features_last(KernelWriter& kernel, Value weights) {
  Axes order = all_axes(weights.rank());
  std::swap(order[0], order[1]);
  std::rotate(order.begin(), order.begin() + 2, order.end());
  kernel.store_transposed(weights, order);
}

std::string write_anchored(KernelWriter& kernel) {
  const Node& anchor = *kernel.stage.anchor;
  const bool is_convolution = is_any<ops::Convolve>(anchor);
  if (is_convolution) put_features_last(kernel, anchor.inputs[1]);
  if (write_product(kernel)) return is_convolution ? "convolution" : "matmul";
  write_reduction(kernel);
  return is_convolution || is_any<ops::ReduceWindow>(anchor) ? "windows" : "reduction";
}

}  // namespace

std::string write(KernelWriter& kernel) {
  const Node& root = kernel.stage.root();
  switch (kernel.stage.kind) {
    case StageKind::Elementwise: write_elementwise(kernel); return "elementwise";
    case StageKind::Rows: write_rows(kernel); return "rows";
    case StageKind::Reduction: return write_anchored(kernel);
    case StageKind::Procedure: {
      if (write_attention(kernel)) return "attention";
      SpreadingWriter writer(kernel.code);
      root.op.emit(writer, kernel.result, kernel.operands(root));
      return std::string(root.op.name());
    }
    default: throw internal_error("no generator for a GPU accepts {}", root.op.name());
  }
}

}  // namespace ferrule::cuda
