
// Exact products of bytes on x86 without VNNI.
//
// The one instruction that multiplies bytes there, vpmaddubsw, sums two products into 16 bits and saturates. Inputs are
// at most 255, so that sum cannot saturate while the positive weights in it total at most 128, and the negative ones
// too. Most weights are small, so a 16-bit sum can often take several steps before it is widened. The few weights that
// would break the rule are moved out of the panel, into extra steps of their own.

#include "schedule/cpu/microkernels/short_sums.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/multiples.h"
#include "loop/packed.h"
#include "loop/simplify.h"
#include "ops/quantization.h"
#include "os/pages.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

constexpr int budget = 128;
constexpr int max_steps = 8;
constexpr int64_t max_row_bytes = 256;

/// Steps that are taken a second time, with the weights that were moved out.
struct ExtraSteps {
  std::vector<int8_t> rows;    ///< One row of a panel for each.
  std::vector<int32_t> steps;  ///< Which step of its panel each repeats.
};

/// The weights that one 16-bit lane meets.
struct Load {
  int positive = 0;
  int negative = 0;

  /// With no branch, as the signs are random.
  void add(int weight) {
    positive += std::max(weight, 0);
    negative -= std::min(weight, 0);
  }
  bool overflows() const { return std::max(positive, negative) > budget; }
};

/// For each number of steps, the share of lanes that would overflow, from a sample. A lane meets half of each word.
std::array<double, max_steps + 1> shares_that_overflow(const Tensor& weights, int64_t depth_axis, int steps) {
  constexpr int64_t most_samples = 2048;
  const int64_t depth = weights.shape()[depth_axis];
  const int64_t stride = strides_of(weights.shape())[depth_axis];
  const int64_t samples = std::min(weights.size(), most_samples);
  const double share_of_one = 1.0 / static_cast<double>(samples);
  std::array<double, max_steps + 1> shares{};
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t element = i * ops::sampling_stride % weights.size();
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
      shares.at(step) += static_cast<int>(load.overflows()) * share_of_one;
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

/// With the number of steps that is cheapest for these weights. It divides the number of words along `depth_axis`.
Microkernel::Traits best_traits(const Tensor& weights, int64_t depth_axis) {
  constexpr double widening = 1;
  constexpr double extra_step = 3.5;
  constexpr int lanes_in_row = 32;
  Microkernel::Traits best{DType::U8, DType::I8, DType::I32, HUGE_VAL, false};
  const int64_t words = (weights.shape()[depth_axis] + 3) / 4;
  const auto most_steps = static_cast<int>(std::gcd(words, max_steps));
  const auto shares = shares_that_overflow(weights, depth_axis, most_steps);
  for (int steps = 1; steps <= most_steps; steps *= 2) {
    const double cost = 2 + widening / steps + extra_step * (1 - std::pow(1 - shares.at(steps) / steps, lanes_in_row));
    if (cost >= best.cost) continue;
    best.cost = cost;
    best.unroll = steps;
  }
  return best;
}

/// Makes `rows`, which one 16-bit sum will take from step `first` on, keep the rule. Appends to `extra`.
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

/// The table is never empty, as a weight must have an address.
template <typename T>
loop::Buffer table_of(KernelWriter& kernel, DType dtype, const std::vector<T>& elements) {
  const Tensor tensor = Tensor::filled({std::ssize(elements) + 1}, Scalar::of_integer(dtype, 0));
  std::ranges::copy(elements, tensor.mutable_data<T>());
  return {kernel.weight({tensor}), DType::I32};
}

/// An int16 vector of the same size as `sum`.
Expr shorts_like(const Expr& sum, int value) { return loop::constant({DType::I16, 2 * sum.lanes()}, value); }
Expr add_short_sum(const Expr& shorts, const Expr& sum) { return loop::dot_product(shorts, shorts_like(sum, 1), sum); }
Expr add_one_step(const Expr& left, const Expr& right, const Expr& sum) {
  return add_short_sum(loop::dot_product(left, right, shorts_like(sum, 0)), sum);
}

/// The extra steps of all the panels, as a kernel reads them.
struct ExtraTables {
  loop::Buffer rows;
  loop::Buffer steps;
  loop::Buffer starts;  ///< The extra steps for the steps from `i * spacing` on start at row `starts[i]`.
  int64_t spacing;
  int64_t depth;

  void operator()(RegisterTile& tile, const Expr& panel, int first_vector, const StepRun& run) const {
    loop::Builder& code = tile.code();
    const auto start_of = [&](const Expr& step) {
      const Expr start = starts.advanced(panel * (depth / spacing))[loop::simplify(loop::floor_div(step, spacing))];
      return code.let("extra", loop::cast(DType::I64, start));
    };
    const Expr begin = start_of(run.first);
    code.range("extra", begin, start_of(run.first + run.count), 1, [&](const Expr& row) {
      const Expr word = code.let("word", loop::cast(DType::I64, steps[row]) - run.first);
      tile.add_products({run.rows, word, {&rows, 1}, row}, tile.sums().subspan(first_vector), add_one_step);
    });
  }
};

class ShortSums : public Microkernel {
 public:
  using Microkernel::Microkernel;

  /// The size of the tables depends on the weights, so these cannot wait to be packed with the rest.
  Panel pack(KernelWriter& kernel, const Tensor& weights, PanelLayout layout) const override {
    const Tensor panels = Tensor::allocate(DType::I8, {layout.bytes_for(weights)});
    layout.pack(weights, panels.mutable_data());
    release_pages(weights);

    const int64_t row_bytes = layout.width * layout.packing;
    const int64_t spacing = ceil_div(weights.shape()[layout.roles.steps.back()], layout.packing);
    int64_t depth = spacing;
    for (const int64_t axis : std::span(layout.roles.steps).first(layout.roles.steps.size() - 1)) {
      depth *= weights.shape()[axis];
    }
    ExtraSteps extra;
    std::vector<int32_t> starts{0};
    for (int64_t row = 0; row < panels.size() / row_bytes; row += traits.unroll) {
      const std::span rows(panels.mutable_data<int8_t>() + row * row_bytes, traits.unroll * row_bytes);
      move_out_large_weights(rows, row_bytes, static_cast<int32_t>(row % depth), extra);
      if ((row + traits.unroll) % spacing == 0) starts.push_back(static_cast<int32_t>(extra.steps.size()));
    }

    Panel first = loop::Buffer{kernel.weight({panels}), DType::I32};
    if (extra.steps.empty()) return first;
    first.correct = ExtraTables{table_of(kernel, DType::I8, extra.rows), table_of(kernel, DType::I32, extra.steps),
                                table_of(kernel, DType::I32, starts), spacing, depth};
    return first;
  }

  void add_steps(RegisterTile& tile, std::span<const TileStep> steps) const override {
    if (traits.unroll > 1) return add_in_short_sums(tile, steps, loop::dot_product);
    for (const TileStep& step : steps) tile.add_products(step, tile.sums(), add_one_step);
  }
};

}  // namespace

void add_in_short_sums(RegisterTile& tile, std::span<const TileStep> steps, RegisterTile::AddProduct add) {
  const std::span<const Expr> sums = tile.sums();
  std::vector<Expr> shorts;
  for (const Expr& sum : sums) shorts.push_back(tile.code().local("short_sum", shorts_like(sum, 0)));
  for (const TileStep& step : steps) tile.add_products(step, shorts, add);
  for (size_t i = 0; i < sums.size(); ++i) tile.code().assign(sums[i], add_short_sum(shorts[i], sums[i]));
}

MicrokernelPtr short_sums(const Factors& factors, const Target& target) {
  const bool has_bytes = factors.left == DType::U8 && factors.right == DType::I8 && factors.sum == DType::I32;
  const bool has_weights = factors.weights && factors.weights.size() > 0;
  if (!has_bytes || !has_weights || !needs_short_sums(target)) return nullptr;
  return std::make_shared<ShortSums>(best_traits(factors.weights, factors.depth_axis));
}

}  // namespace ferrule::cpu
