#include <algorithm>
#include <cmath>
#include <iterator>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// Three numbers, which are gathered and then copied to the result.
constexpr int64_t bytes_for_each_row = 6 * sizeof(int64_t);

struct Box {
  float top, left, bottom, right;

  static Box from_corners(const float* c) {
    return {std::min(c[0], c[2]), std::min(c[1], c[3]), std::max(c[0], c[2]), std::max(c[1], c[3])};
  }
  static Box from_centre(const float* c) {
    return {c[1] - c[3] / 2, c[0] - c[2] / 2, c[1] + c[3] / 2, c[0] + c[2] / 2};
  }
  float area() const { return (bottom - top) * (right - left); }
};

float intersection_over_union(const Box& a, const Box& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (height <= 0 || width <= 0) return 0;
  return height * width / (a.area() + b.area() - height * width);
}

/// The boxes that no better one overlaps by more than `max_overlap`, best first. A `min_score` of NaN admits all.
std::vector<int64_t> choose_boxes(std::span<const Box> boxes, std::span<const float> scores, int64_t limit,
                                  float max_overlap, float min_score, Progress& progress) {
  progress.add(std::ssize(scores));
  std::vector<int64_t> candidates;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (!std::isnan(scores[i]) && !(scores[i] <= min_score)) candidates.push_back(i);
  }
  // A heap, because the limit is usually reached after a few.
  const auto is_worse = [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] < scores[b] : a > b; };
  std::ranges::make_heap(candidates, is_worse);
  std::vector<int64_t> chosen;
  for (; !candidates.empty() && std::ssize(chosen) < limit; candidates.pop_back()) {
    std::ranges::pop_heap(candidates, is_worse);
    const auto overlaps = [&](int64_t i) {
      return intersection_over_union(boxes[i], boxes[candidates.back()]) > max_overlap;
    };
    progress.add(1 + std::ssize(chosen));
    if (std::ranges::none_of(chosen, overlaps)) chosen.push_back(candidates.back());
  }
  return chosen;
}

/// For boxes [batch, count, 4] and scores [batch, classes, count], a row (image, class, box) for each box that is kept.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Tensor& max_overlap,
                           const Tensor& min_score, int64_t limit, int64_t has_centres) {
  const int64_t batch = expect(scores, DType::F32, 3).shape()[0];
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  if (boxes.shape() != std::vector<int64_t>{batch, count, 4}) throw input_error("the boxes do not match the scores");
  const auto overlap = expect(max_overlap, DType::F32, 0).get<float>(0);
  const auto threshold = expect(min_score, DType::F32, 0).get<float>(0);
  const std::span<const float> coordinates = elements<float>(boxes, DType::F32);

  claim_memory(count, sizeof(Box) + 2 * sizeof(int64_t));
  Progress progress;
  std::vector<int64_t> rows;
  std::vector<Box> image_boxes(count);
  for (int64_t image = 0; image < batch && count > 0; ++image) {
    for (int64_t i = 0; i < count; ++i) {
      const float* box = &coordinates[(image * count + i) * 4];
      image_boxes[i] = has_centres != 0 ? Box::from_centre(box) : Box::from_corners(box);
    }
    for (int64_t kind = 0; kind < classes; ++kind) {
      const auto class_scores = elements<float>(scores, DType::F32).subspan((image * classes + kind) * count, count);
      const std::vector<int64_t> chosen = choose_boxes(image_boxes, class_scores, limit, overlap, threshold, progress);
      claim_memory(std::ssize(chosen), bytes_for_each_row);
      for (const int64_t box : chosen) rows.insert(rows.end(), {image, kind, box});
    }
  }
  return Tensor::of_integers(rows).reshaped({std::ssize(rows) / 3, 3});
}

/// Paddle's form of suppression.
struct MulticlassSuppression {
  float min_score;
  float max_overlap;
  float decay;              ///< Each kept box multiplies `max_overlap` by this, while that is above a half.
  float border;             ///< 1 where the corners are whole pixels, both inside the box; otherwise 0.
  int64_t candidate_limit;  ///< For each class. A negative limit is none.
  int64_t image_limit;
  int64_t background_class;

  struct Detection {
    int64_t kind;
    int64_t box;
    float score;
  };

  float area(const float* box) const {
    return box[2] < box[0] || box[3] < box[1] ? 0 : (box[2] - box[0] + border) * (box[3] - box[1] + border);
  }

  float overlap(const float* a, const float* b) const {
    if (b[0] > a[2] || b[2] < a[0] || b[1] > a[3] || b[3] < a[1]) return 0;
    const float shared =
        (std::min(a[2], b[2]) - std::max(a[0], b[0]) + border) * (std::min(a[3], b[3]) - std::max(a[1], b[1]) + border);
    return shared / (area(a) + area(b) - shared);
  }

  static void keep_best(std::vector<Detection>& detections, int64_t limit) {
    std::ranges::stable_sort(detections, std::greater(), &Detection::score);
    if (limit >= 0 && limit < std::ssize(detections)) detections.resize(limit);
  }

  std::vector<Detection> of_class(int64_t kind, const float* boxes, std::span<const float> scores) const {
    check_for_stop();
    Progress progress;
    std::vector<Detection> candidates;
    for (int64_t box = 0; box < std::ssize(scores); ++box) {
      if (scores[box] > min_score) candidates.push_back({kind, box, scores[box]});
    }
    keep_best(candidates, candidate_limit);
    std::vector<Detection> kept;
    float allowed = max_overlap;
    for (const Detection& candidate : candidates) {
      const auto is_apart = [&](const Detection& better) {
        return overlap(boxes + 4 * candidate.box, boxes + 4 * better.box) <= allowed;
      };
      progress.add(1 + std::ssize(kept));
      if (!std::ranges::all_of(kept, is_apart)) continue;
      kept.push_back(candidate);
      if (decay < 1 && allowed > 0.5F) allowed *= decay;
    }
    return kept;
  }

  /// By class, and best first within each.
  std::vector<Detection> of_image(const float* boxes, std::span<const float> scores, int64_t count) const {
    std::vector<Detection> kept;
    for (int64_t kind = 0; kind * count < std::ssize(scores); ++kind) {
      if (kind == background_class) continue;
      std::ranges::copy(of_class(kind, boxes, scores.subspan(kind * count, count)), std::back_inserter(kept));
    }
    keep_best(kept, image_limit);
    std::ranges::stable_sort(kept, {}, &Detection::kind);
    return kept;
  }
};

/// For boxes [batch, count, 4] and scores [batch, classes, count], a row (image, class, box) for each box that is kept.
/// `thresholds` are the four floats of MulticlassSuppression.
Tensor multiclass_nms(const Tensor& boxes, const Tensor& scores, const Tensor& thresholds, int64_t candidate_limit,
                      int64_t image_limit, int64_t background_class) {
  const int64_t batch = expect(scores, DType::F32, 3).shape()[0];
  const int64_t count = scores.shape()[2];
  const int64_t image_size = scores.shape()[1] * count;
  if (boxes.shape() != std::vector<int64_t>{batch, count, 4}) throw input_error("the boxes do not match the scores");
  const std::span<const float> given = elements<float>(thresholds, DType::F32);
  if (given.size() != 4) throw input_error("there must be 4 thresholds, not {}", given.size());
  const MulticlassSuppression suppression{given[0],        given[1],    given[2],        given[3],
                                          candidate_limit, image_limit, background_class};

  claim_memory(count, sizeof(MulticlassSuppression::Detection));
  std::vector<int64_t> rows;
  for (int64_t image = 0; image < batch && image_size > 0; ++image) {
    const float* image_boxes = elements<float>(boxes, DType::F32).data() + image * count * 4;
    const auto image_scores = elements<float>(scores, DType::F32).subspan(image * image_size, image_size);
    for (const auto& kept : suppression.of_image(image_boxes, image_scores, count)) {
      claim_memory(bytes_for_each_row);
      rows.insert(rows.end(), {image, kept.kind, kept.box});
    }
  }
  return Tensor::of_integers(rows).reshaped({std::ssize(rows) / 3, 3});
}

}  // namespace

void add_detection_functions(ffi::Registry& registry) {
  registry.add("library.multiclass_nms", multiclass_nms);
  registry.add("library.non_max_suppression", non_max_suppression);
}

}  // namespace ferrule::runtime
