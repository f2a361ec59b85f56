// The second stage of an R-CNN: sharing regions of interest among the levels of a pyramid, and pooling them.
#include <numbers>

#include "importers/common/formulas.h"
#include "importers/common/indexing.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/boxes.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/roi.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t max_levels = 64;

ops::RoiBins bins_of(const NodeContext& node) {
  return {node.integer("pooled_height", 1), node.integer("pooled_width", 1), node.real("spatial_scale", 1)};
}

Value convert_roi_align(const NodeContext& node) {
  const Value boxes = node.input("ROIs");
  const ops::RoiAlign settings{.bins = bins_of(node),
                               .samples = std::max<int64_t>(node.integer("sampling_ratio", -1), 0),
                               .half_pixel = node.flag("aligned")};
  return ops::roi_align(settings, node.input(), boxes, image_of_each(node, boxes));
}

Value convert_roi_pool(const NodeContext& node) {
  const Value boxes = node.input("ROIs");
  return ops::roi_max_pool(bins_of(node), node.input(), boxes, image_of_each(node, boxes));
}

/// The boxes of each level, how many of those each image has, and each box's place among all the levels' boxes.
Values convert_distribute_fpn_proposals(const NodeContext& node) {
  const Value boxes = node.input("FpnRois");
  ops::require_rank(boxes, 2, "the boxes");
  const Value image = image_of_each(node, boxes);
  const int64_t first = node.integer("min_level");
  const int64_t last = node.integer("max_level");
  if (first < 0 || last < first || last > max_levels) throw model_error("its levels cannot be {} to {}", first, last);
  const Value area = ops::squeeze(Corners::of(boxes).area(node.flag("pixel_offset", true) ? 1 : 0), {1});
  const Value octaves =
      ops::log(ops::cast(ops::sqrt(area) / node.real("refer_scale") + 1e-6, DType::F64)) / std::numbers::ln2;
  const Value level =
      ops::clamp(ops::cast(ops::floor(ops::cast(octaves, area.dtype()) + node.real("refer_level")), DType::I64),
                 static_cast<double>(first), static_cast<double>(last));

  Values members;
  Values outputs;
  for (int64_t each = first; each <= last; ++each) {
    members.push_back(idioms::true_positions(ops::equal(level, static_cast<double>(each))));
    outputs.push_back(ops::gather(boxes, members.back(), 0));
  }
  for (const Value own : members)
    outputs.push_back(count_by_image(ops::gather(image, own, 0), node.input("RoisNum").dim(0)));
  const Value order = ops::reshape(ops::concat(members, 0), {boxes.dim(0)});
  const Value places = ops::cast(idioms::positions(order, 0), DType::I32);
  outputs.push_back(ops::unsqueeze(ops::scatter(places, order, places, 0), {1}));
  return outputs;
}

}  // namespace

void add_region_converters(ConverterTable& table) {
  table.add("distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois MultiLevelRoIsNum RestoreIndex",
            convert_distribute_fpn_proposals);
  table.add("roi_align", "X ROIs RoisNum", convert_roi_align);
  table.add("roi_pool", "X ROIs RoisNum", convert_roi_pool);
}

}  // namespace ferrule::paddle
