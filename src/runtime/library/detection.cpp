#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"
#include "runtime/library/ranking.h"
#include "runtime/library/widest_vectors.h"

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

/// Boxes, laid out so that a candidate is compared with many at once.
class BoxList {
 public:
  int64_t size() const { return count_; }

  void clear() {
    blocks_.clear();
    count_ = 0;
  }

  void add(const Box& box) {
    const int64_t lane = count_++ % lanes;
    // A box of NaN overlaps nothing.
    if (lane == 0) std::memset(&blocks_.emplace_back(), 0xFF, sizeof(Block));
    Block& block = blocks_.back();
    block.top[lane] = box.top;
    block.left[lane] = box.left;
    block.bottom[lane] = box.bottom;
    block.right[lane] = box.right;
    block.area[lane] = box.area();
  }

  /// Whether the intersection over union of `box` and any of these is more than `max_overlap`.
  bool overlap(const Box& box, float max_overlap) const {
    return with_widest_vectors([this, box, max_overlap] {
      const float area = box.area();
      for (const Block& block : blocks_) {
        int32_t found = 0;
#pragma GCC unroll 2
        for (int i = 0; i < lanes; ++i) {
          const float height = lesser(block.bottom[i], box.bottom) - greater(block.top[i], box.top);
          const float width = lesser(block.right[i], box.right) - greater(block.left[i], box.left);
          const float share = height * width / (block.area[i] + area - height * width);
          const int32_t meets = (height <= 0 ? 0 : -1) & (width <= 0 ? 0 : -1);
          found |= std::bit_cast<float>(std::bit_cast<int32_t>(share) & meets) > max_overlap ? -1 : 0;
        }
        if (found != 0) return true;
      }
      return false;
    });
  }

 private:
  static constexpr int lanes = 32;

  struct alignas(64) Block {
    std::array<float, lanes> top, left, bottom, right, area;
  };

  // As std::min and std::max, whose references keep a loop from being vectorised.
  static float lesser(float a, float b) { return b < a ? b : a; }
  static float greater(float a, float b) { return a < b ? b : a; }

  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

/// The boxes that one class has kept so far. Where they are many, the image is cut into upright strips, and a candidate
/// meets only the boxes that share a strip with it.
class KeptBoxes {
 public:
  /// A strip is twice as wide as the mean box, so that lies in two or three, and a list has room to spare.
  static constexpr int64_t bytes_for_each = 6 * (sizeof(Box) + sizeof(float));
  static constexpr int64_t most_without_strips = 256;

  void clear() {
    strips_.resize(1);
    strips_[0].clear();
  }

  /// Forgets the boxes, and cuts the space that the candidates take. It is left whole if some are not finite.
  void cut_into_strips(int64_t candidates, FunctionRef<Box(int64_t)> box_at) {
    clear();
    double right = left_ = box_at(0).left;
    double widths = 0;
    for (int64_t i = 0; i < candidates; ++i) {
      const Box box = box_at(i);
      left_ = std::min<double>(left_, box.left);
      right = std::max<double>(right, box.right);
      widths += std::abs(static_cast<double>(box.right) - box.left);
    }
    const double count = (right - left_) / (2 * widths / static_cast<double>(candidates));
    if (!(count >= 2)) return;
    strips_.resize(static_cast<size_t>(std::min(count, static_cast<double>(candidates) / 32 + 1)));
    strips_per_unit_ = static_cast<double>(strips_.size()) / (right - left_);
  }

  void add(const Box& box) {
    for (BoxList& strip : strips_under(box)) strip.add(box);
  }

  bool overlap(const Box& box, float max_overlap, Progress& progress) {
    return std::ranges::any_of(strips_under(box), [&](const BoxList& strip) {
      progress.add(strip.size() / 8);
      return strip.overlap(box, max_overlap);
    });
  }

 private:
  std::span<BoxList> strips_under(const Box& box) {
    if (strips_.size() == 1) return strips_;
    const auto strip_at = [&](float x) {
      const double last = static_cast<double>(strips_.size() - 1);
      return strips_.begin() + static_cast<int64_t>(std::clamp((x - left_) * strips_per_unit_, 0.0, last));
    };
    return {strip_at(box.left), strip_at(std::max(box.left, box.right)) + 1};
  }

  std::vector<BoxList> strips_;
  double left_ = 0;
  double strips_per_unit_ = 0;
};

/// ONNX's form of suppression.
struct Suppression {
  int64_t limit;  ///< For each class, from 1 to the number of boxes.
  float max_overlap;
  bool has_centres;

  /// The boxes that no better one overlaps by more than `max_overlap`, best first.
  std::vector<int64_t> choose(const float* boxes, std::span<const float> scores, Ranking& ranking, KeptBoxes& kept,
                              Progress& progress) const {
    std::vector<int64_t> chosen;
    kept.clear();
    const auto box_at = [&](int64_t i) { return (has_centres ? Box::from_centre : Box::from_corners)(boxes + 4 * i); };
    // The limit is usually reached after a few, so the others are ranked only when they are needed.
    for (int64_t rank = 0, wanted = limit + limit / 2 + 8;; wanted *= 8) {
      const int64_t ranked = ranking.rank(scores, std::min(wanted, std::ssize(scores)));
      for (; rank < ranked; ++rank) {
        const int64_t candidate = ranking.position(rank);
        if (std::isnan(scores[candidate])) continue;
        const Box box = box_at(candidate);
        progress.add();
        if (kept.overlap(box, max_overlap, progress)) continue;
        kept.add(box);
        chosen.push_back(candidate);
        if (std::ssize(chosen) == limit) return chosen;
        // Below 0, even boxes that lie apart overlap too much.
        if (std::ssize(chosen) == KeptBoxes::most_without_strips && max_overlap >= 0) {
          kept.cut_into_strips(std::ssize(scores), box_at);
          for (const int64_t each : chosen) kept.add(box_at(each));
        }
      }
      if (ranked < wanted) return chosen;
    }
  }
};

/// For boxes [batch, count, 4] and scores [batch, classes, count], a row (image, class, box) for each box that is kept.
/// A `min_score` of NaN admits all.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Tensor& max_overlap,
                           const Tensor& min_score, int64_t limit, int64_t has_centres) {
  const int64_t batch = expect(scores, DType::F32, 3).shape()[0];
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  if (boxes.shape() != std::vector<int64_t>{batch, count, 4}) throw input_error("the boxes do not match the scores");
  if (count > Ranking::max_length) throw input_error("there can be at most {} boxes", Ranking::max_length);
  const Suppression suppression{std::min(limit, count), expect(max_overlap, DType::F32, 0).get<float>(0),
                                has_centres != 0};
  const auto threshold = expect(min_score, DType::F32, 0).get<float>(0);
  const float* all_boxes = elements<float>(boxes, DType::F32).data();
  const std::span<const float> all_scores = elements<float>(scores, DType::F32);

  // One task for each class of each image.
  const int64_t tasks = suppression.limit > 0 ? batch * classes : 0;
  claim_memory(tasks, sizeof(std::vector<int64_t>));
  std::vector<std::vector<int64_t>> chosen(tasks);
  const int64_t scratch_bytes =
      Ranking::scratch_bytes(count, count) +
      (suppression.limit > KeptBoxes::most_without_strips ? count : suppression.limit) * KeptBoxes::bytes_for_each;
  share_among_threads(tasks, count / 4 + 16, scratch_bytes, [&](int64_t begin, int64_t end) {
    Progress progress;
    Ranking ranking(/*wants_largest=*/true, progress);
    if (!std::isnan(threshold)) ranking.admit_only_better_than(threshold);
    KeptBoxes kept;
    for (int64_t task = begin; task < end; ++task) {
      chosen[task] = suppression.choose(all_boxes + task / classes * count * 4, all_scores.subspan(task * count, count),
                                        ranking, kept, progress);
      claim_memory(std::ssize(chosen[task]), bytes_for_each_row);
    }
  });

  int64_t row_count = 0;
  for (const std::vector<int64_t>& of_class : chosen) row_count += std::ssize(of_class);
  Tensor rows = Tensor::allocate(DType::I64, {row_count, 3});
  auto* next = rows.mutable_data<int64_t>();
  for (int64_t task = 0; task < tasks; ++task) {
    const auto [image, kind] = std::div(task, classes);
    for (const int64_t box : chosen[task]) next = std::ranges::copy(std::array{image, kind, box}, next).out;
  }
  return rows;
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
