// The detection operators that make boxes from anchors and a network's outputs.
#include <algorithm>
#include <cmath>

#include "importers/common/idioms.h"
#include "importers/common/indexing.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/boxes.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

/// The x and y of each cell of a feature map, as [height, width, 2].
Value cell_positions(Value features, DType dtype) {
  const Shape plane = {features.dim(2), features.dim(3), 1};
  const auto along = [&](int64_t axis) {
    return ops::broadcast(ops::along_axis(ops::iota(features.builder(), plane[axis]), axis, 3), plane);
  };
  return ops::cast(ops::concat({along(1), along(0)}, 2), dtype);
}

Value width_and_height(Value image, DType dtype) {
  return ops::from_contents(image.builder(), dtype, {image.dim(3), image.dim(2)}, {2});
}

/// The channels hold a box, a confidence and the classes for each anchor, after one IoU for each if `iou_aware`.
Values convert_yolo_box(const NodeContext& node) {
  const Value x = node.input();
  ops::require_rank(x, 4, "the input");
  const Dim& batch = x.dim(0);
  const Dim classes = node.size("class_num");
  const Dim anchors = std::ssize(node.numbers("anchors")) / 2;
  const Dim iou_channels = node.flag("iou_aware") ? anchors : Dim(int64_t{0});
  const Values parts = idioms::split(x, 1, {iou_channels, anchors * (classes + 5)});
  const Value cells = ops::move_axis(ops::split_axis(parts[1], 1, {anchors, classes + 5}), 2, -1);
  const Values fields = idioms::split(cells, -1, {2, 2, 1, classes});

  Value confidence = ops::sigmoid(fields[2]);
  if (node.flag("iou_aware")) {
    const double share = node.real("iou_aware_factor", 0.5);
    confidence = ops::pow(confidence, 1 - share) * ops::pow(ops::sigmoid(ops::unsqueeze(parts[0], {-1})), share);
  }
  const Value sizes =
      ops::with_shape(ops::cast(node.input("ImgSize"), x.dtype()), {batch, 2}, "the sizes of the images");
  const Value image = ops::unsqueeze(idioms::flipped(sizes, 1), {1, 2, 3});
  const Value grid = width_and_height(x, x.dtype());
  const double reach = node.real("scale_x_y", 1);
  const Value centre =
      (cell_positions(x, x.dtype()) + ops::sigmoid(fields[0]) * reach - (reach - 1) / 2) * image / grid;
  const Value anchor = ops::reshape(node.vector("anchors", x.dtype()), {anchors, 1, 1, 2});
  const Value size = ops::exp(fields[1]) * anchor * image / (grid * node.real("downsample_ratio", 32));
  Corners box{centre - size / 2, centre + size / 2};
  if (node.flag("clip_bbox", true)) box = {ops::max(box.low, 0), ops::min(box.high, image - 1)};

  const auto listed = [&](Value y) {
    const Value kept = ops::select(confidence < node.real("conf_thresh", 0.01), 0, y);
    return ops::reshape(kept, {batch, anchors * x.dim(2) * x.dim(3), y.dim(-1)});
  };
  return {listed(box.boxes()), listed(confidence * ops::sigmoid(fields[3]))};
}

/// 1 and then the given ones, each once, and each followed by its inverse with `flip`.
std::vector<double> aspect_ratios(const NodeContext& node) {
  std::vector<double> ratios = {1};
  for (const Scalar given : node.numbers("aspect_ratios")) {
    if (std::ranges::any_of(ratios, [&](double ratio) { return std::abs(ratio - given.real()) < 1e-6; })) continue;
    ratios.push_back(given.real());
    if (node.flag("flip", true)) ratios.push_back(1 / given.real());
  }
  return ratios;
}

/// The width and height of each of a cell's priors, as [priors, 2].
Value prior_sizes(const NodeContext& node, DType dtype) {
  const std::vector<Scalar> least = node.numbers("min_sizes");
  const std::vector<Scalar> most = node.numbers("max_sizes");
  if (!most.empty() && most.size() != least.size())
    throw model_error("it has {} max_sizes for {} min_sizes", most.size(), least.size());
  const std::vector<double> ratios = aspect_ratios(node);
  const size_t large_square_after = node.flag("min_max_aspect_ratios_order") ? 0 : ratios.size() - 1;
  const int64_t count = std::ssize(least) * std::ssize(ratios) + std::ssize(most);
  const Tensor sizes = Tensor::allocate(dtype, {count, 2});
  int64_t place = 0;
  const auto add = [&](double side, double ratio) {
    for (const double size : {side * std::sqrt(ratio), side / std::sqrt(ratio)})
      sizes.set(place++, Scalar::of_real(DType::F64, size));
  };
  for (size_t i = 0; i < least.size(); ++i) {
    for (size_t j = 0; j < ratios.size(); ++j) {
      add(least[i].real(), ratios[j]);
      if (j == large_square_after && !most.empty()) add(std::sqrt(least[i].real() * most[i].real()), 1);
    }
  }
  return ops::constant(node.graph(), sizes);
}

/// SSD's anchors as fractions of the image, and their variances. Both are [height, width, priors, 4].
Values convert_prior_box(const NodeContext& node) {
  const Value features = node.input("Input");
  const DType dtype = features.dtype();
  ops::require_rank(features, 4, "the input");
  ops::require_rank(node.input("Image"), 4, "the image");
  const Value image = width_and_height(node.input("Image"), dtype);
  const auto number = [&](Words name) { return ops::unsqueeze(node.scalar(name, dtype), {0}); };
  const bool has_steps = node.real("step_w", 0) != 0 && node.real("step_h", 0) != 0;
  const Value step =
      has_steps ? ops::concat({number("step_w"), number("step_h")}, 0) : image / width_and_height(features, dtype);
  const Value centre = ops::unsqueeze((cell_positions(features, dtype) + node.real("offset", 0.5)) * step, {2});
  const Value half = prior_sizes(node, dtype) / 2;
  const Value boxes = Corners{(centre - half) / image, (centre + half) / image}.boxes();
  return {node.flag("clip", true) ? ops::clamp(boxes, 0, 1) : boxes,
          ops::broadcast(node.vector("variances", dtype), boxes.shape())};
}

Value convert_box_coder(const NodeContext& node) {
  const Value targets = node.input("TargetBox");
  const bool encodes = node.choice("code_type", "encode_center_size decode_center_size") == "encode_center_size";
  ops::require_rank(node.input("PriorBox"), 2, "the priors");
  ops::require_rank(targets, encodes ? 2 : 3, "the targets");
  const auto per_prior = [&](Value x) { return !encodes && node.integer("axis", 0) == 1 ? ops::unsqueeze(x, {1}) : x; };
  const Corners priors = Corners::of(per_prior(node.input("PriorBox")));
  const Value variances = node.has("PriorBoxVar") ? per_prior(node.input("PriorBoxVar"))
                          : node.has("variance")  ? node.vector("variance", targets.dtype())
                                                  : ops::scalar_like(targets, 1);
  const double border = node.flag("box_normalized", true) ? 0 : 1;
  if (!encodes) {
    const auto [shift, growth] = Corners::of(targets * variances);
    return decode_boxes(priors, shift, growth, border).boxes();
  }
  const Corners boxes = Corners::of(ops::unsqueeze(targets, {1}));
  // Paddle leaves the border out of a target's centre, though not out of a prior's.
  const Value shift = (boxes.centre(0) - priors.centre(border)) / priors.size(border);
  return ops::concat({shift, ops::log(ops::abs(boxes.size(border) / priors.size(border)))}, -1) / variances;
}

}  // namespace

Corners Corners::of(Value boxes) {
  const Values halves = idioms::split(boxes, -1, {2, 2});
  return {halves[0], halves[1]};
}

Value Corners::boxes() const { return ops::concat({low, high}, -1); }
Value Corners::size(double border) const { return high - low + border; }
Value Corners::centre(double border) const { return low + size(border) / 2; }

Value Corners::area(double border) const {
  const Values sides = idioms::split(size(border), -1, {1, 1});
  return ops::select(both(~(high < low)), sides[0] * sides[1], 0);
}

Corners decode_boxes(const Corners& anchors, Value shift, Value growth, double border) {
  const Value centre = shift * anchors.size(border) + anchors.centre(border);
  const Value half = ops::exp(growth) * anchors.size(border) / 2;
  return {centre - half, centre + half - border};
}

Value both(Value pairs) {
  const Values each = idioms::split(pairs, -1, {1, 1});
  return each[0] & each[1];
}

Value image_of_each(const NodeContext& node, Value boxes) {
  if (!node.has("RoisNum")) {
    throw unsupported_error("it takes the number of boxes in each image from sequence offsets (LoD)")
        .with_help("export the model with `rois_num` or `boxes_num`");
  }
  return ops::with_shape(idioms::run_numbers(node.input("RoisNum")), {boxes.dim(0)}, "the boxes that are counted");
}

Value count_by_image(Value image, const Dim& images) {
  const Value is_of_image = ops::equal(ops::unsqueeze(image, {1}), ops::iota(image.builder(), images));
  return ops::squeeze(ops::reduce_sum(ops::cast(is_of_image, DType::I32), {0}), {0});
}

void add_box_converters(ConverterTable& table) {
  table.add("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox", convert_box_coder);
  table.add("prior_box", "Input Image", "Boxes Variances", convert_prior_box);
  table.add("yolo_box", "X ImgSize", "Boxes Scores", convert_yolo_box);
}

}  // namespace ferrule::paddle
