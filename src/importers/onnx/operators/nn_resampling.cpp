#include <map>

#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/resize.h"
#include "ops/nn/roi.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// Early opsets say "bilinear" and "bicubic".
std::string without_bi(const std::string& mode) { return mode.starts_with("bi") ? mode.substr(2) : mode; }

/// Upsample, and Resize before opset 11.
Value convert_upsample(const NodeContext& node) {
  const Value x = node.input(0);
  Value scales = node.optional_input(1);
  if (node.opset() < 9) {
    std::vector<Dim> factors;
    for (const float factor : node.reals("scales")) factors.emplace_back(Scalar::of_real(DType::F32, factor));
    scales = from_contents(node.graph(), DType::F32, factors, {std::ssize(factors)});
  }
  const std::string mode = without_bi(node.choice("mode", {"nearest", "linear", "bilinear"}));
  return resize_by({.axes = all_axes(x.rank()), .mode = mode, .rounding = "ceil_if_shrinking"}, x, scales);
}

std::string coordinate_mode(const NodeContext& node) {
  return node.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

Resize resize_settings(const NodeContext& node) {
  const auto renamed = [](const std::string& name) {
    const std::map<std::string, std::string> names{{"pytorch_half_pixel", "half_pixel_or_first"},
                                                   {"tf_half_pixel_for_nn", "pixel_centre"},
                                                   {"tf_crop_and_resize", "align_corners"},
                                                   {"round_prefer_floor", "half_down"},
                                                   {"round_prefer_ceil", "half_up"}};
    return names.contains(name) ? names.at(name) : name;
  };
  return {
      .axes = node.integers("axes", all_axes(node.input(0).rank())),
      .mode = node.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = renamed(coordinate_mode(node)),
      .rounding = renamed(node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      .cubic_slope = node.real("cubic_coeff_a", -0.75),
      .antialias = node.flag("antialias"),
      .exclude_outside = node.flag("exclude_outside"),
      .fill = node.real("extrapolation_value", 0)};
}

/// Opset 11 has no way to leave `roi` or `scales` out, so exporters pass an empty tensor.
Value unless_empty(Value x) { return x && !product(x.shape()).is(0) ? x : Value(); }

Value convert_resize(const NodeContext& node) {
  const Value x = node.input(0);
  Resize settings = resize_settings(node);
  const int64_t count = std::ssize(settings.axes);
  Value region;
  if (coordinate_mode(node) == "tf_crop_and_resize") {
    region = reshape(with_shape(node.input(1), {2 * count}, "`roi`"), {2, count});
  }
  const Value sizes = unless_empty(node.optional_input(3));
  if (!sizes) {
    if (!unless_empty(node.optional_input(2))) throw model_error("it needs `scales` or `sizes`");
    return resize_by(std::move(settings), x, node.input(2), region);
  }

  Shape old_shape;
  for (const int64_t axis : settings.axes) old_shape.push_back(x.dim(axis));
  const Value old_sizes = from_contents(node.graph(), DType::F64, old_shape, {count});
  const Value ratios = cast(with_shape(sizes, {count}, "`sizes`"), DType::F64) / old_sizes;
  const std::string policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") {
    settings.sizes = node.sizes(sizes, plain_sizes);
    return resize(std::move(settings), x, region ? ratios : Value(), region);
  }
  const Value scale = policy == "not_larger" ? reduce_min(ratios, {0}) : reduce_max(ratios, {0});
  settings.sizes = node.sizes(cast(scale * old_sizes + 0.5, DType::I64), plain_sizes);
  return resize(std::move(settings), x, broadcast(scale, {count}), region);
}

Value convert_grid_sample(const NodeContext& node) {
  const std::string mode = node.opset() < 20 ? without_bi(node.choice("mode", {"bilinear", "nearest", "bicubic"}))
                                             : node.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample({mode, padding, node.flag("align_corners")}, node.input(0), node.input(1));
}

Value convert_affine_grid(const NodeContext& node) {
  const Shape size = node.sizes(node.input(1), plain_sizes);
  if (size.size() < 3) throw model_error("`size` has no spatial axis after its batch and channels");
  return affine_grid(node.input(0), {size.begin() + 2, size.end()}, node.flag("align_corners"));
}

Value convert_roi_align(const NodeContext& node) {
  const RoiAlign settings{
      .bins = {node.integer("output_height", 1), node.integer("output_width", 1), node.real("spatial_scale", 1)},
      .samples = node.integer("sampling_ratio", 0),
      .half_pixel = node.opset() >= 16 &&
                    node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel",
      .combine = node.choice("mode", {"avg", "max"}) == "avg" ? loop::Operation::Add : loop::Operation::Max};
  return roi_align(settings, node.input(0), node.input(1), node.input(2));
}

Value convert_max_roi_pool(const NodeContext& node) {
  const Axes bins = node.integers("pooled_shape");
  if (bins.size() != 2) throw model_error("`pooled_shape` has {} entries, not 2", bins.size());
  const Value regions = with_shape(node.input(1), {node.input(1).dim(0), 5}, "the regions");
  const Value image = cast(entry(regions, 1, 0), DType::I64);
  return roi_max_pool({bins[0], bins[1], node.real("spatial_scale", 1)}, node.input(0), slice_axis(regions, 1, 1, 4),
                      image);
}

}  // namespace

void add_nn_resampling_converters(ConverterTable& table) {
  table.add("AffineGrid", 20, convert_affine_grid);
  table.add("GridSample", 16, convert_grid_sample);
  table.add("MaxRoiPool", 1, convert_max_roi_pool);
  table.add("Resize", 10, convert_upsample);
  table.add("Resize", 11, convert_resize);
  table.add("RoiAlign", 10, convert_roi_align);
  table.add("Upsample", 7, convert_upsample);
}

}  // namespace ferrule::onnx
