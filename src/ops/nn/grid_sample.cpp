#include "ops/nn/grid_sample.h"

#include "graph/define_op.h"
#include "ops/nn/common.h"
#include "ops/nn/interpolation.h"

namespace ferrule::ops {
namespace {

Value reflected(Value index, const Dim& size, bool about_centres) {
  const Value period = size_like(index, about_centres ? 2 * size - 2 : 2 * size);
  const Value within = elementwise(loop::Operation::FloorMod, {index, period});
  return min(within, about_centres ? period - within : period - within - 1);
}

Taps taps_at(const GridSample& settings, Value coordinate, const Dim& size) {
  const Value position = settings.align_corners ? (coordinate + 1) / 2 * size_like(coordinate, size - 1)
                                                : ((coordinate + 1) * size_like(coordinate, size) - 1) / 2;
  Taps taps = taps_around(settings.mode == "nearest" ? round(position) : position, {settings.mode == "cubic"});
  if (settings.mode == "nearest") taps = {slice_axis(taps.index, -1, 0, 1), slice_axis(taps.weight, -1, 0, 1)};

  if (settings.padding == "zeros") return taps.inside(size);
  if (settings.padding == "border") return taps;
  if (settings.padding != "reflection") throw model_error("there is no \"{}\" padding", settings.padding);
  return {reflected(taps.index, size, settings.align_corners), taps.weight};
}

}  // namespace

Value GridSample::decompose(Value x, Value grid) const {
  if (mode != "nearest" && mode != "linear" && mode != "cubic") throw model_error("there is no \"{}\" mode", mode);
  const Shape space = spatial_shape(x);
  require_float(grid, "the grid");
  require_rank(grid, x.rank(), "the grid");
  const Shape points(grid.shape().begin() + 1, grid.shape().end() - 1);
  grid = widened(with_shape(grid, joined({{x.dim(0)}, points, {std::ssize(space)}}), "the grid"));

  std::vector<Taps> axes;
  for (const Dim& size : space) {
    axes.push_back(taps_at(*this, entry(grid, -1, std::ssize(space) - 1 - std::ssize(axes)), size));
  }
  const Value image = along_axis(iota(x.builder(), x.dim(0)), 0, x.rank() - 1);
  const Value real = is_float(x.dtype()) ? widened(x) : cast(x, DType::F64);
  return channels_first(cast(sample(real, image, axes), x.dtype()));
}

Value grid_sample(GridSample settings, Value x, Value grid) { return add_node(std::move(settings), {x, grid}); }

Value affine_grid(Value theta, const Shape& space, bool align_corners) {
  require_float(theta, "theta");
  const int64_t count = std::ssize(space);
  const Value matrices = widened(with_shape(theta, {theta.dim(0), count, count + 1}, "theta"));
  const auto column = [&](int64_t position) {
    return reshape(slice_axis(matrices, 2, position, 1), joined({{theta.dim(0)}, Shape(count, 1), {count}}));
  };

  Value grid = column(count);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim& size = space[axis];
    const Value from_centre = cast(iota(theta.builder(), size), grid.dtype()) * 2 - size_like(grid, size - 1);
    const Value coordinate = from_centre / size_like(grid, align_corners ? loop::max(size - 1, 1) : size);
    const Value direction = column(count - 1 - axis);
    grid = grid + direction * along_axis(coordinate, axis + 1, grid.rank());
  }
  return cast(grid, theta.dtype());
}

void add_grid_sample_ops(OpTable& table) { add_ops<GridSample>(table); }

}  // namespace ferrule::ops
