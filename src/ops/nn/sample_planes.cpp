#include "ops/nn/sample_planes.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

// A position along one axis is an int32, since only AVX-512 converts vectors to int64.
constexpr int64_t longest_side = 1 << 30;

/// The two pixels around a coordinate, along an axis of this size.
std::array<SamplePlanes::Tap, 2> neighbours_of(const SamplePlanes& op, const Expr& coordinate, const Dim& size) {
  const Expr exact = op.align_corners ? (coordinate + 1.0) * 0.5 * loop::cast(DType::F32, size - 1)
                                      : ((coordinate + 1.0) * loop::cast(DType::F32, size) - 1.0) * 0.5;
  const Expr position = loop::clamp(exact, -double{longest_side}, double{longest_side});
  const Expr below = loop::apply(loop::Operation::Floor, {position});
  const auto tap = [&](const Expr& index, const Expr& weight) {
    const Expr held = loop::clamp(index, 0, loop::cast(DType::I32, size - 1));
    return SamplePlanes::Tap{loop::cast(DType::I64, held),
                             op.pads_with_zeros ? loop::select(held == index, weight, 0.0) : weight};
  };
  const Expr first = loop::cast(DType::I32, below);
  const Expr first_weight = 1.0 - (position - below);
  return {tap(first, first_weight), tap(first + 1, 1.0 - first_weight)};
}

}  // namespace

TensorType SamplePlanes::infer(Inference& inference, const TensorType& x, const TensorType& grid) const {
  if (!height.defined() || !width.defined()) throw model_error("it needs a height and a width");
  inference.require_dtype(x, DType::F32, "the input");
  inference.require_dtype(grid, DType::F32, "the grid");
  inference.require_rank(x, 3, "the input");
  inference.require_rank(grid, 3, "the grid");
  inference.require_equal(grid.dim(0), x.dim(0), "the batch");
  inference.require_equal(grid.dim(2), 2, "the coordinates of a point");
  inference.require(height <= longest_side && width <= longest_side, "an image of {} by {} is too large to sample",
                    {height, width});
  inference.require_equal(x.dim(2), height * width, "the pixels of a plane");
  inference.require((height > 0 && width > 0) || product(grid.shape) == 0, "an empty image cannot be sampled");
  return {x.dtype, {x.dim(0), x.dim(1), grid.dim(1)}};
}

SamplePlanes::Taps SamplePlanes::taps_at(const Operand& grid, const Expr& image, const Expr& point) const {
  const std::array<Tap, 2> rows = neighbours_of(*this, grid({image, point, int64_t{1}}), height);
  const std::array<Tap, 2> columns = neighbours_of(*this, grid({image, point, int64_t{0}}), width);
  const auto tap = [&](int row, int column) {
    return Tap{rows[row].pixel * width + columns[column].pixel, rows[row].weight * columns[column].weight};
  };
  return {tap(0, 0), tap(0, 1), tap(1, 0), tap(1, 1)};
}

void SamplePlanes::emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& grid) const {
  writer.for_each(result.shape, {}, [&](const Index& at) {
    const Taps taps = taps_at(grid, at[0], at[2]);
    const auto term = [&](int i) { return weighted(x({at[0], at[1], taps[i].pixel}), taps[i].weight); };
    writer.code.store(result.buffer(), result.offset(at), (term(0) + term(1)) + (term(2) + term(3)));
  });
}

Value sample_planes(const SamplePlanes& settings, Value x, Value grid) { return add_node(settings, {x, grid}); }

void add_sample_planes_op(OpTable& table) { add_ops<SamplePlanes>(table); }

}  // namespace ferrule::ops
