// Layers that interpolate images, or move their pixels about.
#include <algorithm>

#include "importers/paddle/operators/images.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/resize.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

ops::Resize resize_settings(const NodeContext& node, Value x) {
  const std::string method = node.choice("interp_method", "bilinear nearest bicubic linear trilinear");
  const bool is_volume = method == "trilinear" || (method == "nearest" && x.rank() == 5);
  ops::require_rank(x, is_volume ? 5 : method == "linear" ? 3 : 4, "the input");
  ops::Resize settings{.axes = ops::spatial_axes(x),
                       .mode = method == "nearest"   ? method
                               : method == "bicubic" ? "cubic"
                                                     : "linear"};
  if (node.flag("align_corners", true)) {
    settings.coordinates = "align_corners";
    settings.rounding = "half_up";
  } else if (settings.mode == "cubic") {
    settings.coordinates = "half_pixel_or_edge";
  } else if (settings.mode == "linear" && node.integer("align_mode", 1) == 0) {
    settings.coordinates = "half_pixel_or_first";
  }
  return settings;
}

/// One scale for each spatial axis, if they decide the new size.
Value resize_scales(const NodeContext& node, int64_t rank) {
  if (node.has("SizeTensor OutSize")) return {};
  Value scales = node.optional_input("Scale");
  if (!scales) {
    const std::vector<Scalar> given = node.numbers("scale");
    if (given.empty() || !(given.front().real() > 0)) return {};
    scales = node.vector("scale", DType::F32);
  }
  return ops::broadcast(ops::cast(scales, DType::F32), {rank});
}

/// Whether floor(size * scale) can be the size again on all axes, with scales that are not all 1.
bool may_keep_size(Value scales) {
  const Tensor& known = scales.constant();
  if (!known) return true;
  std::vector<double> each;
  for (int64_t i = 0; i < known.size(); ++i) each.push_back(known.at(i).real());
  const auto [least, most] = std::ranges::minmax(each);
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

Shape requested_sizes(const NodeContext& node, int64_t rank) {
  Shape sizes = node.sizes("SizeTensor OutSize");
  const std::vector<Words> names = split("out_d out_h out_w");
  if (sizes.empty()) {
    for (const Words name : std::span(names).last(rank)) sizes.push_back(node.size(name));
  }
  if (std::ssize(sizes) != rank) throw model_error("it has {} sizes for {} axes", sizes.size(), rank);
  return sizes;
}

Value interpolate(const NodeContext& node, Value x) {
  ops::Resize settings = resize_settings(node, x);
  const int64_t rank = x.rank() - 2;
  if (const Value scales = resize_scales(node, rank)) {
    const Value y = resize_or_copy(settings, x, scales);
    // The first version of these operators uses the scale for nothing but the size.
    if (node.format() == Format::Json || node.source().op.ends_with("_v2")) return y;
    settings.sizes = ops::spatial_shape(y);
  } else {
    settings.sizes = requested_sizes(node, rank);
  }
  const auto is_exact = [&](int64_t i) {
    return std::ranges::any_of(
        Axes{1, 2, 4, 8}, [&](int64_t times) { return loop::can_prove(settings.sizes[i] == x.dim(i + 2) * times); });
  };
  if (settings.mode != "nearest" || settings.coordinates != "asymmetric" ||
      std::ranges::all_of(all_axes(rank), is_exact)) {
    return ops::resize(std::move(settings), x);
  }
  for (int64_t i = 0; i < rank; ++i) x = pick_nearest(x, i + 2, settings.sizes[i]);
  return x;
}

Value convert_grid_sample(const NodeContext& node) {
  return ops::grid_sample({.mode = node.choice("mode", "bilinear nearest") == "nearest" ? "nearest" : "linear",
                           .padding = node.choice("padding_mode", "zeros border reflection"),
                           .align_corners = node.flag("align_corners", true)},
                          node.input(), node.input("Grid"));
}

Value convert_affine_grid(const NodeContext& node) {
  const Shape shape = node.sizes("OutputShape output_shape");
  if (shape.size() != 4 && shape.size() != 5) throw model_error("its shape has {} sizes, not 4 or 5", shape.size());
  return ops::affine_grid(node.input("Theta"), {shape.begin() + 2, shape.end()}, node.flag("align_corners", true));
}

Value shuffle_pixels(const NodeContext& node, Value x) {
  ops::require_rank(x, 4, "the input");
  const Dim factor = node.size("upscale_factor", {1, 1 << 16});
  const Dim channels = loop::floor_div(x.dim(1), factor * factor);
  const Value blocks = ops::transpose(ops::split_axis(x, 1, {channels, factor, factor}), {0, 1, 4, 2, 5, 3});
  return ops::reshape(blocks, {x.dim(0), channels, x.dim(2) * factor, x.dim(3) * factor});
}

Value unshuffle_pixels(const NodeContext& node, Value x) {
  ops::require_rank(x, 4, "the input");
  const Dim factor = node.size("downscale_factor", {1, 1 << 16});
  const Dim height = loop::floor_div(x.dim(2), factor);
  const Dim width = loop::floor_div(x.dim(3), factor);
  const Value blocks = ops::reshape(x, {x.dim(0), x.dim(1), height, factor, width, factor});
  return ops::reshape(ops::transpose(blocks, {0, 1, 3, 5, 2, 4}),
                      {x.dim(0), x.dim(1) * factor * factor, height, width});
}

Value shuffle_channels(const NodeContext& node, Value x) {
  const Dim groups = node.size("groups group", {1, loop::max_size});
  return ops::reshape(ops::move_axis(ops::split_axis(x, 1, {groups, loop::floor_div(x.dim(1), groups)}), 1, 2),
                      x.shape());
}

/// The batch holds clips of `seg_num` frames. One share of the channels comes from the frame before, and one from the
/// frame after.
Value shift_in_time(const NodeContext& node, Value x) {
  const Dim frames = node.size("seg_num", {1, loop::max_size});
  const Value clips = ops::split_axis(x, 0, {loop::floor_div(x.dim(0), frames), frames});
  const auto delayed = [&](int64_t by) {
    Shape before(clips.rank(), 0);
    Shape after = before;
    before[1] = by;
    after[1] = -by;
    return ops::pad(clips, before, after, ops::scalar_like(x, 0));
  };
  const Value channel = ops::along_axis(ops::cast(ops::iota(node.graph(), x.dim(1)), DType::F32), 2, clips.rank());
  const Value share = ops::size_like(channel, x.dim(1)) * node.real("shift_ratio", 0.25);
  return ops::reshape(ops::select(channel < ops::floor(share), delayed(1),
                                  ops::select(channel < ops::floor(share * 2), delayed(-1), clips)),
                      x.shape());
}

}  // namespace

void add_resampling_converters(ConverterTable& table) {
  table.add({"nearest_interp bilinear_interp bicubic_interp linear_interp trilinear_interp",
             "nearest_interp bilinear_interp nearest_interp_v2 bilinear_interp_v2 bicubic_interp_v2 linear_interp_v2 "
             "trilinear_interp_v2"},
            "X OutSize SizeTensor Scale", image_layer(interpolate));
  table.add("pixel_shuffle", image_layer(shuffle_pixels));
  table.add({"channel_shuffle", "channel_shuffle shuffle_channel"}, image_layer(shuffle_channels));
  table.add("pixel_unshuffle", image_layer(unshuffle_pixels));
  table.add("affine_grid", "Theta OutputShape", "Output", convert_affine_grid);
  table.add({"grid_sample", "grid_sampler"}, "X Grid", "Output", convert_grid_sample);
  table.add("temporal_shift", image_layer(shift_in_time));
}

}  // namespace ferrule::paddle
