// Convolution, pooling, normalisation and resampling.
#include <algorithm>
#include <limits>

#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/nn/resize.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

bool has_channels_last(const NodeContext& node) { return node.text("data_format data_layout").ends_with('C'); }

/// `layer` takes and gives channels first, whichever way the operation has them.
Convert image_layer(Value (*layer)(const NodeContext&, Value)) {
  return [=](const NodeContext& node) {
    const Value x = node.input("Input X");
    return has_channels_last(node) ? ops::channels_last(layer(node, ops::channels_first(x))) : layer(node, x);
  };
}

Axes pair_of(const NodeContext& node, Words names, int64_t least) {
  Axes list = node.integers(names);
  if (list.size() < 2) list.assign(2, list.empty() ? least : list.front());
  const auto is_bad = [&](int64_t entry) { return entry < least || entry > INT32_MAX; };
  if (list.size() == 2 && std::ranges::none_of(list, is_bad)) return list;
  throw model_error("\"{}\" cannot be {}: it must have two entries from {} to {}", split(names).back(),
                    to_string(to_shape(list)), least, INT32_MAX);
}

/// `paddings` has one entry for each axis, or two.
ops::Sliding sliding(const NodeContext& node, Value x, const Shape& taps) {
  ops::require_rank(x, 4, "the input");
  ops::Sliding settings{pair_of(node, "strides", 1), pair_of(node, "dilations", 1), Shape(2, 0), Shape(2, 0)};
  const std::string algorithm = node.choice("padding_algorithm", "EXPLICIT SAME VALID");
  if (algorithm == "SAME") {
    settings.dilations = {1, 1};  // Paddle drops them.
    settings.pad_to_same(ops::spatial_shape(x), taps, ops::Sliding::OddPad::After);
  } else if (const Shape pads = node.sizes("paddings"); algorithm == "EXPLICIT" && pads.size() == 4) {
    settings.before = {pads[0], pads[2]};
    settings.after = {pads[1], pads[3]};
  } else if (algorithm == "EXPLICIT") {
    settings.before = settings.after = to_shape(pair_of(node, "paddings", 0));
  }
  return settings;
}

Value convolve(const NodeContext& node, Value x) {
  const Value weights = node.input("Filter");
  return ops::conv({sliding(node, x, ops::spatial_shape(weights)), node.integer("groups", 1)}, x, weights,
                   node.optional_input("Bias"));
}

Value convolve_transposed(const NodeContext& node, Value x) {
  const Value weights = node.input("Filter");
  const Shape taps = ops::spatial_shape(weights);
  ops::ConvTranspose settings{sliding(node, x, taps), node.integer("groups", 1)};
  const std::vector<ops::WindowAxis> axes = settings.over(ops::spatial_shape(x), taps);
  const Shape requested = node.sizes("output_size");
  if (!requested.empty() && requested.size() != 2) throw model_error("\"output_size\" must have two entries");
  const Axes extra = pair_of(node, "output_padding", 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim whole = (axes[i].input - 1) * axes[i].stride + axes[i].span();
    settings.after[i] =
        loop::simplify(requested.empty() ? axes[i].after - extra[i] : whole - axes[i].before - requested[i]);
  }
  return ops::conv_transpose(std::move(settings), x, weights, node.optional_input("Bias"));
}

/// Window i covers the elements from floor(i * size / count) up to ceil((i + 1) * size / count).
Value pool_axis_adaptively(Value x, int64_t axis, int64_t count, bool is_max) {
  GraphBuilder& graph = x.builder();
  const auto number = [&](const Dim& value) { return ops::size_value(graph, value); };
  const Dim size = x.dim(axis);
  const Value window = ops::unsqueeze(ops::iota(graph, count), {1});
  const Value begin = window * number(size) / number(count);
  const Value end = ((window + 1) * number(size) + number(count - 1)) / number(count);
  const Value position = begin + ops::iota(graph, loop::ceil_div(size, count) + 1);
  const Value taps = ops::gather(x, ops::min(position, end - 1), axis);
  if (is_max) return ops::squeeze(ops::reduce_max(taps, {axis + 1}), {axis + 1});

  const auto spread = [&](Value y) { return ops::reshape(y, ops::joined({y.shape(), Shape(x.rank() - axis - 1, 1)})); };
  const Value sum = ops::reduce_sum(ops::select(spread(position < end), taps, 0), {axis + 1});
  return ops::squeeze(sum / spread(ops::cast(end - begin, x.dtype())), {axis + 1});
}

Value pool_windows(const ops::Pooling& settings, Value x, bool is_max) {
  return is_max ? ops::max_pool(settings, x) : ops::average_pool({settings}, x);
}

Value pool_adaptively(Value x, const Axes& counts, bool is_max) {
  if (counts == Axes{1, 1}) return is_max ? ops::reduce_max(x, {2, 3}) : ops::reduce_mean(x, {2, 3});
  const std::optional<Axes> space = fixed_sizes(ops::spatial_shape(x));
  if (space && product(x.shape()).integer() != 0 && (*space)[0] % counts[0] == 0 && (*space)[1] % counts[1] == 0) {
    const Axes window = {(*space)[0] / counts[0], (*space)[1] / counts[1]};
    return pool_windows({{window, {1, 1}, Shape(2, 0), Shape(2, 0)}, window}, x, is_max);
  }
  return pool_axis_adaptively(pool_axis_adaptively(x, 2, counts[0], is_max), 3, counts[1], is_max);
}

/// Whether a window may hold nothing but padding.
bool may_lie_outside(const ops::WindowAxis& axis) {
  return !loop::can_prove(axis.before < axis.span() && axis.after < axis.span());
}

/// Only as much of the padding at the end counts as there is at the start.
Value average_with_padding(ops::Pooling settings, Value x) {
  if (same(simplified(settings.before), settings.after)) return ops::average_pool({settings, true}, x);
  Shape before(4, 0);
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
  const Value height = ops::unsqueeze(side(axes[0]), {1});
  const Value width = side(axes[1]);
  return ops::select(((height < 0) | (width < 0)) & ops::not_equal(height * width, 0), 0, y);
}

Value pool(const NodeContext& node, Value x) {
  ops::require_rank(x, 4, "the input");
  const bool is_max = node.choice("pooling_type", "max avg") == "max";
  if (node.flag("global_pooling")) return pool_adaptively(x, {1, 1}, is_max);
  const Axes window = pair_of(node, "kernel_size ksize", 1);
  if (node.flag("adaptive")) return pool_adaptively(x, window, is_max);

  ops::Pooling settings{sliding(node, x, to_shape(window)), window};
  std::vector<ops::WindowAxis> axes = settings.windows(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (node.flag("ceil_mode")) axes[i].after = axes[i].after + (axes[i].stride - 1);
    settings.after[i] = axes[i].after = loop::simplify(axes[i].after + ops::overhang(axes[i]));
  }
  const bool counts_padding = !is_max && !node.flag("exclusive", true);
  const Value y = counts_padding ? average_with_padding(settings, x) : pool_windows(settings, x, is_max);
  if (std::ranges::none_of(axes, may_lie_outside)) return y;
  // Paddle's search for a maximum starts from the lowest finite float32.
  return is_max ? ops::max(y, std::numeric_limits<float>::lowest()) : with_empty_averages(y, axes, counts_padding);
}

/// The scale and the bias in this shape. A scale of ones stands in when there is only a bias.
std::pair<Value, Value> affine(const NodeContext& node, const Shape& shape) {
  Value bias = node.optional_input("Bias");
  Value scale = node.optional_input("Scale");
  if (bias) bias = ops::reshape(bias, shape);
  if (scale) scale = ops::reshape(scale, shape);
  if (bias && !scale) scale = ops::broadcast(ops::scalar_like(bias, 1), bias.shape());
  return {scale, bias};
}

/// Paddle Inference takes `is_test` to be set, and so uses the saved statistics unless they are trainable.
Value batch_norm(const NodeContext& node, Value x) {
  Value mean = node.input("Mean");
  Value variance = node.input("Variance");
  if (node.flag("trainable_statistics") && !node.flag("use_global_stats")) {
    Axes others = all_axes(x.rank());
    std::erase(others, 1);
    const ops::Moments batch = ops::moments(ops::widened(x), others);
    mean = ops::squeeze(batch.mean, others);
    variance = ops::squeeze(batch.variance, others);
  }
  const auto or_filled = [&](Words name, double fill) {
    return node.has(name) ? node.input(name) : ops::broadcast(ops::scalar_like(mean, fill), mean.shape());
  };
  return ops::batch_norm({node.real("epsilon", 1e-5)}, x, or_filled("Scale", 1), or_filled("Bias", 0), mean, variance);
}

Value group_norm(const NodeContext& node, Value x) {
  const auto [scale, bias] = affine(node, {x.dim(1)});
  const Dim groups = node.has("groups") ? node.size("groups") : scale ? scale.dim(0) : x.dim(1);
  return ops::group_norm({groups, node.real("epsilon", 1e-5)}, x, scale, bias);
}

Value convert_layer_norm(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = normalise_axis(node.integer("begin_norm_axis", 1), x.rank());
  const Value any = node.optional_input("Scale Bias");
  const bool is_shaped = any && any.rank() == x.rank() - axis;
  const auto [scale, bias] = affine(node, is_shaped ? any.shape() : Shape(x.shape().begin() + axis, x.shape().end()));
  return ops::layer_norm({axis, node.real("epsilon", 1e-5)}, x, scale, bias);
}

ops::Resize resize_settings(const NodeContext& node) {
  const std::string method = node.choice("interp_method", "bilinear nearest bicubic");
  ops::Resize settings{.axes = {2, 3}, .mode = method == "nearest" ? method : method.substr(2)};
  if (node.flag("align_corners", true)) {
    settings.coordinates = "align_corners";
    settings.rounding = "half_up";
  } else if (method == "bicubic") {
    settings.coordinates = "half_pixel_or_edge";
  } else if (method == "bilinear" && node.integer("align_mode", 1) == 0) {
    settings.coordinates = "half_pixel_or_first";
  }
  return settings;
}

/// The scales for the two axes, if they decide the new size.
Value resize_scales(const NodeContext& node) {
  if (node.has("SizeTensor OutSize")) return {};
  Value scales = node.optional_input("Scale");
  if (!scales) {
    const std::vector<Scalar> given = node.numbers("scale");
    if (given.empty() || !(given.front().real() > 0)) return {};
    scales = ops::from_contents(node.graph(), DType::F64,
                                {given.front().cast(DType::F64), given.back().cast(DType::F64)}, {2});
  }
  return ops::broadcast(ops::cast(scales, DType::F32), {2});
}

/// Whether floor(size * scale) can be the size again on both axes, with scales that are not both 1.
bool may_keep_size(Value scales) {
  const Tensor& known = scales.constant();
  if (!known) return true;
  const double least = std::min(known.at(0).real(), known.at(1).real());
  const double most = std::max(known.at(0).real(), known.at(1).real());
  return least >= 1 && most > 1 && most < 2;
}

/// Paddle copies an image whose size does not change, whatever the scales are.
Value resize_or_copy(ops::Resize settings, Value x, Value scales) {
  const Value y = ops::resize_by(settings, x, scales);
  if (!may_keep_size(scales)) return y;
  const auto space = [](Value image) { return ops::shape_value(image.builder(), ops::spatial_shape(image)); };
  const Value is_kept = ops::reduce_min(ops::equal(space(x), space(y)), {0});
  settings.sizes = ops::spatial_shape(y);
  return ops::resize(std::move(settings), x, ops::select(is_kept, 1, scales));
}

/// Paddle multiplies by a ratio in float32, which now and then falls just short of the element that is meant.
Value pick_nearest(Value x, int64_t axis, const Dim& size) {
  const auto number = [&](const Dim& value) { return ops::from_contents(x.builder(), DType::F32, {value}, {}); };
  const Value position = ops::cast(ops::iota(x.builder(), size), DType::F32) * (number(x.dim(axis)) / number(size));
  return ops::gather(x, ops::cast(position, DType::I64), axis);
}

Value interpolate(const NodeContext& node, Value x) {
  ops::require_rank(x, 4, "the input");
  ops::Resize settings = resize_settings(node);
  if (const Value scales = resize_scales(node)) {
    const Value y = resize_or_copy(settings, x, scales);
    // The first version of these operators uses the scale for nothing but the size.
    if (node.format() == Format::Json || node.source().op.ends_with("_v2")) return y;
    settings.sizes = ops::spatial_shape(y);
  } else {
    settings.sizes = node.has("SizeTensor OutSize") ? node.sizes("SizeTensor OutSize")
                                                    : Shape{node.size("out_h"), node.size("out_w")};
    if (settings.sizes.size() != 2) throw model_error("it has {} sizes for 2 axes", settings.sizes.size());
  }
  const auto is_exact = [&](int64_t i) {
    return std::ranges::any_of(
        Axes{1, 2, 4, 8}, [&](int64_t times) { return loop::can_prove(settings.sizes[i] == x.dim(i + 2) * times); });
  };
  if (settings.mode != "nearest" || settings.coordinates != "asymmetric" || (is_exact(0) && is_exact(1))) {
    return ops::resize(std::move(settings), x);
  }
  return pick_nearest(pick_nearest(x, 2, settings.sizes[0]), 3, settings.sizes[1]);
}

Value shuffle_pixels(const NodeContext& node, Value x) {
  ops::require_rank(x, 4, "the input");
  const Dim factor = node.size("upscale_factor", {1, 1 << 16});
  const Dim channels = loop::floor_div(x.dim(1), factor * factor);
  const Value blocks = ops::transpose(ops::split_axis(x, 1, {channels, factor, factor}), {0, 1, 4, 2, 5, 3});
  return ops::reshape(blocks, {x.dim(0), channels, x.dim(2) * factor, x.dim(3) * factor});
}

Value shuffle_channels(const NodeContext& node, Value x) {
  const Dim groups = node.size("groups group", {1, loop::max_size});
  return ops::reshape(ops::move_axis(ops::split_axis(x, 1, {groups, loop::floor_div(x.dim(1), groups)}), 1, 2),
                      x.shape());
}

}  // namespace

void add_layer_converters(ConverterTable& table) {
  table.add("conv2d depthwise_conv2d", "Input Filter", "Output", image_layer(convolve));
  table.add("conv2d_transpose depthwise_conv2d_transpose", "Input Filter output_size", "Output",
            image_layer(convolve_transposed));
  table.add("pool2d max_pool2d_with_index", "X kernel_size", image_layer(pool));
  table.add("batch_norm", "X Mean Variance Scale Bias", "Y", image_layer(batch_norm));
  table.add("group_norm instance_norm", "X Scale Bias", "Y", image_layer(group_norm));
  table.add("layer_norm", "X Scale Bias", "Y", convert_layer_norm);
  table.add({"nearest_interp bilinear_interp bicubic_interp",
             "nearest_interp bilinear_interp nearest_interp_v2 bilinear_interp_v2 bicubic_interp_v2"},
            "X OutSize SizeTensor Scale", image_layer(interpolate));
  table.add("pixel_shuffle", image_layer(shuffle_pixels));
  table.add({"channel_shuffle", "channel_shuffle shuffle_channel"}, image_layer(shuffle_channels));
}

}  // namespace ferrule::paddle
