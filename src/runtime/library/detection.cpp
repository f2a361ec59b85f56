#include <algorithm>
#include <cmath>

#include "ffi/registry.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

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
                                  float max_overlap, float min_score) {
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

  std::vector<int64_t> rows;
  std::vector<Box> image_boxes(count);
  for (int64_t image = 0; image < batch && count > 0; ++image) {
    for (int64_t i = 0; i < count; ++i) {
      const float* box = &coordinates[(image * count + i) * 4];
      image_boxes[i] = has_centres != 0 ? Box::from_centre(box) : Box::from_corners(box);
    }
    for (int64_t kind = 0; kind < classes; ++kind) {
      const auto class_scores = elements<float>(scores, DType::F32).subspan((image * classes + kind) * count, count);
      for (const int64_t box : choose_boxes(image_boxes, class_scores, limit, overlap, threshold)) {
        rows.insert(rows.end(), {image, kind, box});
      }
    }
  }
  return Tensor::of_integers(rows).reshaped({std::ssize(rows) / 3, 3});
}

}  // namespace

void add_detection_functions(ffi::Registry& registry) {
  registry.add("library.non_max_suppression", non_max_suppression);
}

}  // namespace ferrule::runtime
