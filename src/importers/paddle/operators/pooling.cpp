// Pooling, and its inverse.
#include <algorithm>
#include <limits>

#include "importers/common/layers.h"
#include "importers/paddle/operators/images.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/pool.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

/// Whether a window may hold nothing but padding.
bool may_lie_outside(const ops::WindowAxis& axis) {
  return !loop::can_prove(axis.before < axis.span() && axis.after < axis.span());
}

/// Only as much of the padding at the end counts as there is at the start.
Value average_with_padding(ops::Pooling settings, Value x) {
  if (same(simplified(settings.before), settings.after)) return ops::average_pool({settings, true}, x);
  Shape before(x.rank(), 0);
  Shape after = before;
  for (size_t i = 0; i < settings.before.size(); ++i) {
    before[i + 2] = std::exchange(settings.before[i], int64_t{0});
    after[i + 2] = loop::min(before[i + 2], settings.after[i]);
    settings.after[i] = loop::simplify(settings.after[i] - after[i + 2]);
  }
  return ops::average_pool({settings}, ops::pad(x, before, after, ops::scalar_like(x, 0)));
}

/// Paddle cuts a window to the image, or to the padded one, and divides its sum by the area that is left. For a window
/// that is wholly outside, the sum is 0 and a side is 0 or negative. So the average is NaN only right at the edge.
Value with_empty_averages(Value y, const std::vector<ops::WindowAxis>& axes, bool counts_padding) {
  const auto side = [&](const ops::WindowAxis& axis) {
    const auto number = [&](const Dim& value) { return ops::size_value(y.builder(), value); };
    const Dim margin = counts_padding ? axis.before : Dim(int64_t{0});
    const Value start = ops::iota(y.builder(), axis.output()) * number(axis.stride) - number(axis.before);
    return ops::min(start + number(axis.span()), number(axis.input + margin)) - ops::max(start, number(-margin));
  };
  Value has_negative_side = ops::scalar(y.builder(), DType::Bool, 0);
  Value has_empty_side = has_negative_side;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Value length = ops::along_axis(side(axes[i]), i + 2, y.rank());
    has_negative_side = has_negative_side | (length < 0);
    has_empty_side = has_empty_side | ops::equal(length, 0);
  }
  return ops::select(has_negative_side & ~has_empty_side, 0, y);
}

/// With the padding at the end that gives as many windows as Paddle has.
ops::Pooling pooling(const NodeContext& node, Value x) {
  const Axes window = per_axis(node, "kernel_size ksize", 1);
  ops::Pooling settings{sliding(node, x, to_shape(window)), window};
  std::vector<ops::WindowAxis> axes = settings.windows(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (node.flag("ceil_mode")) axes[i].after = axes[i].after + (axes[i].stride - 1);
    settings.after[i] = loop::simplify(axes[i].after + ops::overhang(axes[i]));
  }
  return settings;
}

Value pool(const NodeContext& node, Value x) {
  ops::require_rank(x, spatial_rank(node) + 2, "the input");
  const bool is_max = node.choice("pooling_type", "max avg") == "max";
  if (node.flag("global_pooling")) return idioms::adaptive_pool(x, Axes(spatial_rank(node), 1), is_max);
  if (node.flag("adaptive")) return idioms::adaptive_pool(x, per_axis(node, "kernel_size ksize", 1), is_max);

  const ops::Pooling settings = pooling(node, x);
  const std::vector<ops::WindowAxis> axes = settings.windows(x);
  const bool counts_padding = !is_max && !node.flag("exclusive", true);
  const Value y = counts_padding ? average_with_padding(settings, x)
                  : is_max       ? ops::max_pool(settings, x)
                                 : ops::average_pool({settings}, x);
  if (std::ranges::none_of(axes, may_lie_outside)) return y;
  // Paddle's search for a maximum starts from the lowest finite float32.
  return is_max ? ops::max(y, std::numeric_limits<float>::lowest()) : with_empty_averages(y, axes, counts_padding);
}

/// Adaptive and global pools get no positions.
Values convert_max_pool_with_index(const NodeContext& node) {
  const Value x = node.input();
  if (node.flag("adaptive") || node.flag("global_pooling")) return {pool(node, x)};
  return {pool(node, x), ops::cast(ops::arg_max_pool(pooling(node, x), x), DType::I32)};
}

Value convert_unpool(const NodeContext& node) {
  const Value x = node.input();
  ops::require_rank(x, 4, "the input");
  const Shape space = node.sizes("output_size");
  if (space.size() < 2) throw model_error("\"output_size\" must have 2 entries");
  const Shape shape = {x.dim(0), x.dim(1), space.end()[-2], space.end()[-1]};
  const Dim pixels = shape[2] * shape[3];
  const Value zeros = ops::broadcast(ops::scalar_like(x, 0), {x.dim(0), x.dim(1), pixels});
  const Value places = ops::check_indices(ops::merge_trailing_axes(node.input("Indices"), 2), pixels);
  return ops::reshape(ops::scatter(zeros, places, ops::merge_trailing_axes(x, 2), 2), shape);
}

}  // namespace

void add_pooling_converters(ConverterTable& table) {
  table.add("pool2d pool3d", "X kernel_size", image_layer(pool));
  table.add("max_pool2d_with_index max_pool3d_with_index", "X", "Out Mask", convert_max_pool_with_index);
  table.add("unpool", "X Indices output_size", convert_unpool);
}

}  // namespace ferrule::paddle
