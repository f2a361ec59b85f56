#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/nn_window.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

Value to_column_major(Value position, const Shape& space) {
  Value reordered = scalar_like(position, 0);
  for (auto axis = space.rbegin(); axis != space.rend(); ++axis) {
    const Value size = size_like(position, *axis);
    const Value outer = position / size;
    reordered = reordered * size + (position - outer * size);
    position = outer;
  }
  return reordered;
}

Values convert_max_pool(const NodeContext& node) {
  const Value x = node.input(0);
  const Value y = max_pool(pooling(node, x), x);
  if (!node.has_output(1)) return {y};

  const Shape space = spatial_shape(x);
  Value position = arg_max_pool(pooling(node, x), x);
  if (node.flag("storage_order")) position = to_column_major(position, space);
  const Value plane = iota(node.graph(), x.dim(0) * x.dim(1));
  const Value plane_start = plane * size_like(plane, product(space));
  return {y, reshape(plane_start, joined({{x.dim(0), x.dim(1)}, Shape(space.size(), 1)})) + position};
}

Value convert_max_unpool(const NodeContext& node) {
  const Value x = node.input(0);
  Shape shape{x.dim(0), x.dim(1)};
  if (const Value requested = node.optional_input(2)) {
    shape = node.sizes(requested, plain_sizes);
  } else {
    const Shape space = spatial_shape(x);
    for (const WindowAxis& axis : explicit_sliding(node, space.size()).over(space, to_shape(kernel_shape(node)))) {
      shape.push_back((axis.input - 1) * axis.stride + axis.span() - axis.before - axis.after);
    }
  }
  const Value positions = check_positions(with_shape(node.input(1), x.shape(), "the indices"), product(shape));
  const Value zeros = broadcast(scalar_like(x, 0), {product(shape)});
  return reshape(scatter(zeros, merge_trailing_axes(positions, 0), merge_trailing_axes(x, 0), 0), shape);
}

Value convert_average_pool(const NodeContext& node) {
  const Value x = node.input(0);
  AveragePool settings{pooling(node, x), node.flag("count_include_pad")};
  const Shape declared = sliding(node, x, to_shape(settings.window)).after;
  if (!settings.count_padding || node.opset() < 19 || same(simplified(settings.after), simplified(declared))) {
    return average_pool(std::move(settings), x);
  }
  // From opset 19 on, ONNX Runtime does not count what a window that is too large has beyond the padding.
  const Value padded = pad(x, joined({{0, 0}, settings.before}), joined({{0, 0}, declared}), scalar_like(x, 0));
  for (size_t i = 0; i < declared.size(); ++i) {
    settings.before[i] = int64_t{0};
    settings.after[i] = settings.after[i] - declared[i];
  }
  settings.count_padding = false;
  return average_pool(std::move(settings), padded);
}

double norm_order(const NodeContext& node) {
  return node.opset() == 1 ? node.real("p", 2) : static_cast<double>(node.integer("p", 2));
}

Value convert_lp_pool(const NodeContext& node) {
  return lp_pool({pooling(node, node.input(0)), norm_order(node)}, node.input(0));
}

Value convert_global_average_pool(const NodeContext& node) {
  return reduce_mean(node.input(0), spatial_axes(node.input(0)));
}

Value convert_global_max_pool(const NodeContext& node) {
  return reduce_max(node.input(0), spatial_axes(node.input(0)));
}

Value convert_global_lp_pool(const NodeContext& node) {
  const Value x = node.input(0);
  const auto sum = [&](Value powers) { return reduce_sum(powers, spatial_axes(x)); };
  return cast(p_norm(widened(x), norm_order(node), sum), x.dtype());
}

}  // namespace

void add_nn_pooling_converters(ConverterTable& table) {
  table.add("AveragePool", 1, convert_average_pool);
  table.add("GlobalAveragePool", 1, convert_global_average_pool);
  table.add("GlobalLpPool", 1, convert_global_lp_pool);
  table.add("GlobalMaxPool", 1, convert_global_max_pool);
  table.add("LpPool", 1, convert_lp_pool);
  table.add("MaxPool", 1, convert_max_pool);
  table.add("MaxUnpool", 9, convert_max_unpool);
}

}  // namespace ferrule::onnx
