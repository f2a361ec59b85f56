// Non-maximum suppression in its several forms.
#include <cmath>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/common/indexing.h"
#include "importers/common/regions.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/boxes.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

/// The score of a box that is out of the running.
constexpr double no_score = -INFINITY;

/// Some entries of scores that are [images, classes, boxes], as three vectors.
struct Picks {
  Value image;
  Value kind;
  Value box;

  /// From positions among all the scores.
  static Picks at(Value positions, Value scores) {
    const Value boxes = ops::size_like(positions, scores.dim(2));
    const Value classes = ops::size_like(positions, scores.dim(1));
    const Value row = idioms::floor_div(positions, boxes);
    return {idioms::floor_div(row, classes), idioms::floor_mod(row, classes), idioms::floor_mod(positions, boxes)};
  }
  Value positions_in(Value scores) const {
    return (image * ops::size_like(image, scores.dim(1)) + kind) * ops::size_like(image, scores.dim(2)) + box;
  }
  Value scores_in(Value scores) const { return ops::gather(idioms::flattened(scores), positions_in(scores), 0); }
  /// Among boxes that are [images, boxes, 4].
  Value rows_in(Value boxes) const { return image * ops::size_like(image, boxes.dim(1)) + box; }
};

struct GreedySuppression {
  double min_score = no_score;
  double max_overlap = 0;
  double decay = 1;
  double border = 0;
  int64_t candidate_limit = -1;  ///< For each class. A negative limit is none.
  int64_t image_limit = -1;
  int64_t background_class = -1;

  /// By image, then by class, and best first.
  Picks operator()(Value boxes, Value scores) const {
    GraphBuilder& graph = boxes.builder();
    const Tensor thresholds = Tensor::allocate(DType::F32, {4});
    int64_t place = 0;
    for (const double each : {min_score, max_overlap, decay, border})
      thresholds.set(place++, Scalar::of_real(DType::F32, each));
    const Value kept = ops::call_library(
        graph, "library.multiclass_nms",
        {ops::cast(boxes, DType::F32), ops::cast(scores, DType::F32), ops::constant(graph, thresholds)},
        {candidate_limit, image_limit, background_class}, {DType::I64, {Dim(), 3}});
    return {ops::entry(kept, 1, int64_t{0}), ops::entry(kept, 1, 1), ops::entry(kept, 1, 2)};
  }
};

double border_of(const NodeContext& node) { return node.flag("normalized", true) ? 0 : 1; }

Dim limited(const Dim& count, int64_t limit) { return loop::simplify(limit < 0 ? count : loop::min(count, limit)); }

Value rows_at(Value boxes, Value rows) {
  return ops::gather(ops::reshape(boxes, {boxes.dim(0) * boxes.dim(1), 4}), rows, 0);
}

/// Rows of (class, score, corners) for all the images, the position of each row's box, and each image's count of rows.
Values detections(const Picks& picks, Value scores, Value boxes, Value rows) {
  const Value kind = ops::unsqueeze(ops::cast(picks.kind, scores.dtype()), {1});
  return {ops::concat({kind, ops::unsqueeze(picks.scores_in(scores), {1}), rows_at(boxes, rows)}, 1),
          ops::unsqueeze(ops::cast(rows, DType::I32), {1}), count_by_image(picks.image, scores.dim(0))};
}

/// Where the best `limit` scores of each image lie among all the scores: by image, and best first.
Value best_positions(Value scores, int64_t limit) {
  const Value rows = ops::merge_trailing_axes(scores, 1);
  const Values best = idioms::top_k(rows, limited(rows.dim(1), limit), 1, true);
  const Value positions = best[1] + idioms::positions(rows, 0) * ops::size_like(best[1], rows.dim(1));
  return ops::gather(idioms::flattened(positions), idioms::true_positions(idioms::flattened(best[0] > no_score)), 0);
}

Value without_background(const NodeContext& node, Value scores) {
  return ops::select(ops::equal(idioms::positions(scores, 1), node.real("background_label", 0)), no_score, scores);
}

/// An R-CNN has scores of [regions, classes] for all its images together, and a box for each. The rows of a class stay
/// in the order of the regions.
Values suppress_regions(const NodeContext& node, const GreedySuppression& suppress) {
  const Value given = node.input("Scores");
  const Dim& regions = given.dim(0);
  const Dim& classes = given.dim(1);
  const Value boxes = ops::with_shape(node.input("BBoxes"), {regions, classes, 4}, "the boxes");
  const Value image = image_of_each(node, given);
  const Dim images = node.input("RoisNum").dim(0);
  const Value is_own = ops::equal(ops::along_axis(ops::iota(node.graph(), images), 0, 3), image);
  const Value scores = without_background(node, ops::select(is_own, ops::transpose(given, {1, 0}), no_score));

  // Each class of each image is suppressed as an image of its own.
  const Value lists = ops::reshape(scores, {images * classes, 1, regions});
  const Value by_class = ops::broadcast(ops::transpose(boxes, {1, 0, 2}), {images, classes, regions, 4});
  const Picks kept = suppress(ops::reshape(by_class, {images * classes, regions, 4}), lists);
  const Value nothing = ops::broadcast(ops::scalar_like(scores, no_score), {product(scores.shape())});
  const Value left = ops::scatter(nothing, kept.positions_in(lists), kept.scores_in(lists), 0);
  const Value best = best_positions(ops::reshape(left, scores.shape()), node.integer("keep_top_k"));
  const Picks picks = Picks::at(idioms::top_k(best, best.dim(0), 0, false).front(), scores);
  return detections(picks, scores, boxes, picks.box * ops::size_like(picks.box, classes) + picks.kind);
}

Value boxes_for(const NodeContext& node, Value scores) {
  ops::require_rank(scores, 3, "the scores");
  return ops::with_shape(node.input("BBoxes"), {scores.dim(0), scores.dim(2), 4}, "the boxes");
}

Values convert_multiclass_nms(const NodeContext& node) {
  GreedySuppression suppress{.min_score = node.real("score_threshold"),
                             .max_overlap = node.real("nms_threshold", 0.3),
                             .decay = node.real("nms_eta", 1),
                             .border = border_of(node),
                             .candidate_limit = node.integer("nms_top_k")};
  const Value scores = node.input("Scores");
  if (scores.rank() == 2) return suppress_regions(node, suppress);
  const Value boxes = boxes_for(node, scores);
  suppress.image_limit = node.integer("keep_top_k");
  suppress.background_class = node.integer("background_label", 0);
  const Picks picks = suppress(boxes, scores);
  return detections(picks, scores, boxes, picks.rows_in(boxes));
}

/// The intersection over union of every two boxes, as [boxes, boxes].
Value overlaps_of(Value boxes, double border) {
  const Corners corners = Corners::of(boxes);
  const auto across = [](Value vector) { return ops::unsqueeze(vector, {1}); };
  const auto shared_side = [&](int64_t axis) {
    const Value low = ops::entry(corners.low, 1, axis);
    const Value high = ops::entry(corners.high, 1, axis);
    return ops::min(high, across(high)) - ops::max(low, across(low));
  };
  const Value width = shared_side(0);
  const Value height = shared_side(1);
  const Value shared = (width + border) * (height + border);
  const Value area = ops::squeeze(corners.area(border), {1});
  return ops::select((width < 0) | (height < 0), 0, shared / (area + across(area) - shared));
}

/// Matrix NMS for one class of one image. A box loses score by its overlap with each better one, less so where that one
/// is itself overlapped. As in Paddle, a NaN never counts as the greatest overlap or the least factor.
Value decayed_scores(const NodeContext& node, Value boxes, Value scores) {
  const Value is_candidate = scores > node.real("score_threshold");
  const Dim count = limited(sizes_in(idioms::count_true(is_candidate), plain_sizes).front(), node.integer("nms_top_k"));
  const Values best = idioms::top_k(ops::select(is_candidate, scores, no_score), count, 0, true);
  const Value all = overlaps_of(ops::gather(boxes, best[1], 0), border_of(node));
  const Value is_better = idioms::positions(all, 1) < idioms::positions(all, 0);
  const Value overlap = ops::select(is_better & (all > 0), all, 0);
  const Value worst = ops::squeeze(ops::reduce_max(overlap, {1}), {1});
  const Value factor = node.flag("use_gaussian")
                           ? ops::exp((worst * worst - overlap * overlap) * node.real("gaussian_sigma", 2))
                           : (1 - overlap) / (1 - worst);
  const Value decayed =
      best[0] * ops::squeeze(ops::reduce_min(ops::select(is_better & (factor < 1), factor, 1), {1}), {1});
  const Value nothing = ops::broadcast(ops::scalar_like(scores, no_score), scores.shape());
  return ops::scatter(nothing, best[1], ops::select(decayed > node.real("post_threshold", 0), decayed, no_score), 0);
}

/// A loop over the classes, so that the matrix is only as large as one class's candidates need.
Values convert_matrix_nms(const NodeContext& node) {
  const Value boxes = boxes_for(node, node.input("Scores"));
  const Value scores = without_background(node, node.input("Scores"));
  const Value lists = ops::reshape(scores, {scores.dim(0) * scores.dim(1), scores.dim(2)});
  const Values stacked = ops::repeat(node.graph(), lists.dim(0), {}, [&](const Dim& list, const Values& /*carried*/) {
    return Values{
        decayed_scores(node, slice_at(boxes, 0, loop::floor_div(list, scores.dim(1))), slice_at(lists, 0, list))};
  });
  const Value decayed = ops::reshape(stacked.front(), scores.shape());
  const Picks picks = Picks::at(best_positions(decayed, node.integer("keep_top_k")), decayed);
  return detections(picks, decayed, boxes, picks.rows_in(boxes));
}

/// The boxes come best first.
Value convert_nms(const NodeContext& node) {
  const Value boxes = ops::cast(node.input("Boxes"), DType::F32);
  const Dim& count = boxes.dim(0);
  const Value scores = ops::reshape(-ops::cast(idioms::positions(boxes, 0), DType::F32), {1, 1, count});
  const Values inputs = {ops::unsqueeze(ops::with_shape(boxes, {count, 4}, "the boxes"), {0}), scores,
                         node.scalar("iou_threshold threshold", DType::F32, 1), ops::scalar_like(scores, no_score)};
  return ops::entry(ops::call_library(node.graph(), "library.non_max_suppression", inputs, {count, int64_t{0}},
                                      {DType::I64, {Dim(), 3}}),
                    1, 2);
}

/// An R-CNN's first stage. It decodes the best anchors of each image, cuts them to the image, drops the small ones and
/// suppresses the rest.
Values convert_generate_proposals(const NodeContext& node) {
  const double most_growth = std::log(1000.0 / 16);
  const double border = node.flag("pixel_offset", true) ? 1 : 0;
  const auto limit = [&](Words names) { return node.integer(names) > 0 ? node.integer(names) : -1; };
  ops::require_rank(node.input("Scores"), 4, "the scores");
  const Value all_scores = ops::merge_trailing_axes(ops::channels_last(node.input("Scores")), 1);
  const Dim& images = all_scores.dim(0);
  const Dim& anchors = all_scores.dim(1);
  const Values best = idioms::top_k(all_scores, limited(anchors, limit("pre_nms_topN pre_nms_top_n")), 1, true);

  const auto of_best = [&](Words name) {
    return ops::gather(ops::reshape(node.input(name), {anchors, 4}), best[1], 0);
  };
  const Value deltas = rows_at(ops::reshape(ops::channels_last(node.input("BboxDeltas")), {images, anchors, 4}),
                               best[1] + idioms::positions(best[1], 0) * ops::size_like(best[1], anchors));
  const auto [shift, growth] = Corners::of(deltas * of_best("Variances"));
  const Corners decoded = decode_boxes(Corners::of(of_best("Anchors")), shift, ops::min(growth, most_growth), border);
  const Value extent =
      ops::unsqueeze(idioms::flipped(ops::slice_axis(node.input("ImShape"), 1, int64_t{0}, 2), 1), {1});
  const auto cut = [&](Value corner) { return ops::max(ops::min(corner, extent - border), 0); };
  const Corners inside{cut(decoded.low), cut(decoded.high)};
  const Value is_large = ops::squeeze(both(inside.size(border) >= std::max(node.real("min_size"), 1.0)), {2});

  // An image with no box left gets one of zeros.
  const Value has_any = ops::reduce_max(is_large, {1});
  const Value spare = ops::select(has_any, no_score, ops::scalar_like(all_scores, 0));
  const Value scores = ops::unsqueeze(ops::concat({ops::select(is_large, best[0], no_score), spare}, 1), {1});
  const Value boxes = ops::pad(inside.boxes(), Shape(3, 0), to_shape(Axes{0, 1, 0}), ops::scalar_like(scores, 0));
  GreedySuppression suppress{.max_overlap = node.real("nms_thresh"),
                             .decay = node.real("eta", 1),
                             .border = border,
                             .image_limit = limit("post_nms_topN post_nms_top_n")};
  if (suppress.max_overlap <= 0) suppress = {.max_overlap = INFINITY};
  const Picks picks = suppress(boxes, scores);
  return {rows_at(boxes, picks.rows_in(boxes)), ops::unsqueeze(picks.scores_in(scores), {1}),
          count_by_image(picks.image, images)};
}

}  // namespace

void add_suppression_converters(ConverterTable& table) {
  table.add({"generate_proposals", "generate_proposals_v2"}, "Scores BboxDeltas ImShape Anchors Variances",
            "RpnRois RpnRoiProbs RpnRoisNum", convert_generate_proposals);
  table.add("matrix_nms", "BBoxes Scores", "Out Index RoisNum", convert_matrix_nms);
  table.add("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum", convert_multiclass_nms);
  table.add("nms", "Boxes", "KeepBoxesIdxs", convert_nms);
}

}  // namespace ferrule::paddle
