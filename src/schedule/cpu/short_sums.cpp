#include "schedule/cpu/short_sums.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace ferrule::cpu {
namespace {

// 128 times the largest input, 255, fits in 16 bits.
constexpr int budget = 128;
constexpr int max_steps = 8;
constexpr int64_t max_row_bytes = 256;

/// The weights that one 16-bit lane meets.
struct Load {
  int positive = 0;
  int negative = 0;

  void add(int weight) { (weight > 0 ? positive : negative) += std::abs(weight); }
  bool overflows() const { return std::max(positive, negative) > budget; }
};

/// For each number of steps, the share of lanes that would overflow, from a sample. A lane meets half of each word.
std::array<double, max_steps + 1> shares_that_overflow(const Tensor& weights, int64_t depth_axis, int steps) {
  constexpr int64_t most_samples = 2048;
  constexpr int64_t scatter = 1'000'003;  // A prime, so that the samples fall on every row and column alike.
  const int64_t depth = weights.shape()[depth_axis];
  const int64_t stride = strides_of(weights.shape())[depth_axis];
  const int64_t samples = std::min(weights.size(), most_samples);
  std::array<double, max_steps + 1> shares{};
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t element = i * scatter % weights.size();
    const int64_t position = element / stride % depth;
    const auto weight_at = [&](int64_t k) {
      const int64_t at = element + (k - position) * stride;
      return k >= depth                     ? 0
             : weights.dtype() == DType::I8 ? weights.get<int8_t>(at)
                                            : static_cast<int>(weights.at(at).integer());
    };
    int64_t k = position - position % (4 * steps) + (position & 2);
    Load load;
    for (int step = 1; step <= steps; ++step, k += 4) {
      load.add(weight_at(k));
      load.add(weight_at(k + 1));
      if (load.overflows()) shares.at(step) += 1.0 / static_cast<double>(samples);
    }
  }
  return shares;
}

/// Puts a weight in an extra row for this step that has room for it, among those from `first_row` on.
void add_extra(ExtraSteps& extra, size_t first_row, int64_t row_bytes, int32_t step, int64_t place, int8_t weight) {
  size_t row = first_row;
  const auto has_room = [&] { return std::abs(extra.rows[row * row_bytes + (place ^ 1)] + weight) <= budget; };
  while (row < extra.steps.size() && (extra.steps[row] != step || !has_room())) ++row;
  if (row == extra.steps.size()) {
    extra.steps.push_back(step);
    extra.rows.resize(extra.rows.size() + row_bytes);
  }
  extra.rows[row * row_bytes + place] = weight;
}

}  // namespace

int best_short_steps(const Tensor& weights, int64_t depth_axis) {
  if (weights.size() == 0) return 0;
  // Costs are in vector instructions for each word. Pairs of 16-bit factors take two multiplications and two additions.
  constexpr double widening = 1;
  constexpr double extra_step = 3.5;
  constexpr int lanes_in_row = 32;
  double least_cost = 4;
  int best = 0;
  const int64_t words = (weights.shape()[depth_axis] + 3) / 4;
  const auto most_steps = static_cast<int>(std::gcd(words, max_steps));
  const auto shares = shares_that_overflow(weights, depth_axis, most_steps);
  for (int steps = 1; steps <= most_steps; steps *= 2) {
    const double share = shares.at(steps);
    const double cost = 2 + widening / steps + extra_step * (1 - std::pow(1 - share / steps, lanes_in_row));
    if (cost < least_cost) {
      least_cost = cost;
      best = steps;
    }
  }
  return best;
}

void move_out_large_weights(std::span<int8_t> rows, int64_t row_bytes, int32_t first, ExtraSteps& extra) {
  // By byte and with no branch, so that it is done in vectors.
  std::array<int16_t, max_row_bytes> positive;
  std::array<int16_t, max_row_bytes> negative;
  std::fill_n(positive.begin(), row_bytes, 0);
  std::fill_n(negative.begin(), row_bytes, 0);
  for (int64_t start = 0; start < std::ssize(rows); start += row_bytes) {
    for (int64_t i = 0; i < row_bytes; ++i) {
      positive[i] = static_cast<int16_t>(positive[i] + std::max<int16_t>(rows[start + i], 0));
      negative[i] = static_cast<int16_t>(negative[i] - std::min<int16_t>(rows[start + i], 0));
    }
  }

  const size_t first_row = extra.steps.size();
  for (int64_t lane = 0; lane < row_bytes; lane += 2) {
    Load load{positive[lane] + positive[lane + 1], negative[lane] + negative[lane + 1]};
    while (load.overflows()) {
      const int sign = load.positive > budget ? 1 : -1;
      int64_t largest = lane;
      for (int64_t at = lane; at < std::ssize(rows); at += at % 2 == 0 ? 1 : row_bytes - 1) {
        if (sign * rows[at] > sign * rows[largest]) largest = at;
      }
      (sign > 0 ? load.positive : load.negative) -= sign * rows[largest];
      add_extra(extra, first_row, row_bytes, first + static_cast<int32_t>(largest / row_bytes), largest % row_bytes,
                std::exchange(rows[largest], 0));
    }
  }
}

}  // namespace ferrule::cpu
