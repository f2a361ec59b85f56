#include "schedule/cpu/winograd/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/window_input.h"
#include "schedule/cpu/winograd/toom_cook.h"

namespace ferrule::cpu {
namespace {

// The errors of two axes multiply, so each gets fewer points than one alone may have.
constexpr int max_points_of_two = 6;
// Weights are read once a run, so they come from memory.
constexpr double memory_bytes_per_cycle = 4;

/// Fetching the weights overlaps the arithmetic, though not entirely.
double product_cycles(const Target& target, int64_t rows, int64_t depth, int64_t columns) {
  const TileShape tile = TileShape::best_for(target, rows, depth, columns);
  const double arithmetic = tile.cycles_for(rows, depth, columns);
  const double fetching = static_cast<double>(depth * columns * bytes_of(DType::F32)) / memory_bytes_per_cycle;
  return std::max(arithmetic, fetching) + 0.25 * std::min(arithmetic, fetching);
}

double cycles_of(const WinogradPlan& plan, const Target& target) {
  const int64_t patches = loop::estimate(product(plan.patch_grid()));
  const int passes = plan.axes[0].points() > 1 ? 2 : 1;
  const double vectors =
      static_cast<double>(patches * (plan.channels + plan.features) * bytes_of(DType::F32)) / target.vector_bytes;
  constexpr double cycles_per_vector = 2.5;
  return plan.points() *
         (product_cycles(target, patches, plan.channels, plan.features) + passes * vectors * cycles_per_vector);
}

/// Writes the sum of the rows of `length` floats that are `stride` apart, each times its factor.
void combine_rows(std::span<const double> factors, const float* rows, int64_t stride, int64_t length,
                  float* __restrict sum) {
  // With a constant count, the sums stay in registers.
  const auto combine = [&]<int64_t Count>(int64_t start) {
    std::array<float, Count> sums{};
    for (int64_t row = 0; row < std::ssize(factors); ++row) {
      const auto factor = static_cast<float>(factors[row]);
      if (factor == 0) continue;
#pragma GCC unroll 32
      for (int64_t i = 0; i < Count; ++i) sums[i] += factor * rows[row * stride + start + i];
    }
#pragma GCC unroll 32
    for (int64_t i = 0; i < Count; ++i) sum[start + i] = sums[i];
  };
  constexpr int64_t block = 32;
  int64_t start = 0;
  for (; start + block <= length; start += block) combine.operator()<block>(start);
  for (; start < length; ++start) combine.operator()<1>(start);
}

void transform_weights(const WinogradPlan& plan, const Tensor& weights, int width, float* to) {
  constexpr int64_t piece = 256;  // All the taps of so many weights stay in the first-level cache.
  const Matrix down = plan.axes[0].transforms().weights;
  const Matrix across = plan.axes[1].transforms().weights;
  const int64_t row_taps = plan.axes[1].taps();
  const int64_t taps = plan.axes[0].taps() * row_taps;
  const int64_t panel_size = plan.channels * width;
  const int64_t panels = (plan.features + width - 1) / width;
  const size_t feature_bytes = weights.bytes() / plan.features;

  std::vector<float> by_tap(taps * panel_size);
  std::vector<float> row(row_taps * piece);
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int64_t features = std::min<int64_t>(width, plan.features - panel * width);
    const Tensor part(weights.dtype(), {features, plan.plane_channels(), plan.plane_taps(), taps},
                      weights.data() + panel * width * feature_bytes, nullptr);
    PanelLayout{{{}, {3, 2, 1}, 0}, width}.pack(part, reinterpret_cast<std::byte*>(by_tap.data()));
    for (int64_t start = 0; start < panel_size; start += piece) {
      const int64_t length = std::min(piece, panel_size - start);
      int64_t point = 0;
      for (const auto& down_factors : down) {
        for (int64_t tap = 0; tap < row_taps; ++tap) {
          combine_rows(down_factors, &by_tap[tap * panel_size + start], row_taps * panel_size, length,
                       &row[tap * piece]);
        }
        for (const auto& across_factors : across) {
          combine_rows(across_factors, row.data(), piece, length, to + (point++ * panels + panel) * panel_size + start);
        }
      }
    }
  }
}

/// None if Winograd's method does not apply.
std::optional<WinogradPlan> plan_of_single_results(const Node& convolution, const Target& target) {
  const ops::Convolve& op = *convolution.op.as<ops::Convolve>();
  const Value x = convolution.inputs[0];
  const Value weights = convolution.inputs[1];
  const int64_t features = *weights.dim(0).integer();
  const int64_t channels = *weights.dim(1).integer();
  const int64_t lanes = target.vector_bytes / bytes_of(DType::F32);
  std::vector<ops::WindowAxis> windows = op.windows(x.type(), weights.type());
  if (op.groups != 1 || features < lanes || windows.size() > 3) return std::nullopt;
  windows.insert(windows.begin(), 3 - windows.size(), ops::WindowAxis::identity(loop::simplify(1)));

  // An axis of one tap gains nothing from patches, and it changes nothing in the order of the weights.
  const auto has_one_tap = [](const ops::WindowAxis& window) { return window.taps.is(1); };
  const int64_t plane_axis = (std::ranges::find_if(windows, has_one_tap) - windows.begin()) % 3;
  const ops::WindowAxis planes = windows[plane_axis];
  windows.erase(windows.begin() + plane_axis);
  const auto suits = [](const ops::WindowAxis& window) {
    const int64_t taps = *window.taps.integer();
    return taps < ToomCook::max_points &&
           (window.stride == 1 || (window.stride == 2 && taps > 2 && window.dilation == 1));
  };
  if (!std::ranges::all_of(windows, suits) || (!has_one_tap(planes) && channels % lanes != 0)) return std::nullopt;
  return WinogradPlan{{PatchAxis{windows[0]}, PatchAxis{windows[1]}},
                      planes,
                      plane_axis,
                      x.dim(0),
                      channels * *planes.taps.integer(),
                      features};
}

}  // namespace

ToomCook PatchAxis::transforms() const {
  return stride() == 1 ? ToomCook(results, taps()) : ToomCook::strided(results, taps());
}

Dim PatchAxis::patches() const {
  return loop::simplify(loop::ceil_div(window.output(), results * window.dilation) * window.dilation);
}

loop::Expr PatchAxis::first_result(const loop::Expr& patch) const {
  return loop::simplify(loop::floor_div(patch, window.dilation) * (results * window.dilation) +
                        patch % window.dilation);
}

loop::Expr PatchAxis::results_from(const loop::Expr& first) const {
  return loop::min(loop::ceil_div(window.output() - first, window.dilation), results);
}

int64_t WinogradPlan::matrices() const { return axes[0].matrices() * axes[1].matrices(); }

loop::Expr WinogradPlan::matrix_at(const loop::Expr& point) const {
  if (matrices() == points()) return point;
  const Shape counts{axes[0].matrices(), axes[1].matrices()};
  const Index at = unflatten(point, Shape{int64_t{axes[0].points()}, int64_t{axes[1].points()}});
  return flatten(Index{loop::min(at[0], counts[0] - 1), loop::min(at[1], counts[1] - 1)}, counts);
}

loop::Expr WinogradPlan::suits_the_sizes() const {
  constexpr int64_t widest_harmless_dilation = 2;
  loop::Expr suits = true;
  for (const PatchAxis& axis : axes) {
    const Dim size = loop::simplify(axis.window.output());
    if (axis.taps() == 1 || size.integer()) continue;
    // A stride leaves less to gain, which a few patches lose to the larger weights.
    if (axis.stride() > 1) suits = suits && size > 2 * axis.results;
    if (axis.window.dilation <= widest_harmless_dilation) continue;
    suits = suits && size >= 3 * axis.window.dilation && 2 * axis.results * axis.patches() <= 3 * size;
  }
  return loop::simplify(suits);
}

std::vector<WinogradPlan> WinogradPlan::candidates(const Node& convolution, const Target& target) {
  const std::optional<WinogradPlan> smallest = plan_of_single_results(convolution, target);
  if (!smallest) return {};
  WinogradPlan plan = *smallest;
  auto& [down, across] = plan.axes;
  const int64_t positions = loop::estimate(product(convolution.output().shape())) / plan.features;
  const double inside = share_of_taps_inside(std::array{plan.planes, down.window});
  const auto depth = static_cast<int64_t>(inside * static_cast<double>(plan.points() * plan.channels));
  // A narrow win is not worth the larger weights and errors.
  const double most_cycles = 0.9 * product_cycles(target, positions, depth, plan.features);
  const int max_points = down.taps() > 1 && across.taps() > 1 ? max_points_of_two : ToomCook::max_points;
  const auto most_results = [&](const PatchAxis& axis) {
    const int that_fit = (ToomCook::max_points - axis.taps()) / axis.stride() + 1;
    return axis.taps() == 1 ? 1 : std::min(max_points + 1 - axis.taps_in_phase(), that_fit);
  };

  std::vector<WinogradPlan> plans;
  for (down.results = std::min(down.taps(), 2); down.results <= most_results(down); ++down.results) {
    for (across.results = std::min(across.taps(), 2); across.results <= most_results(across); ++across.results) {
      if (cycles_of(plan, target) < most_cycles) plans.push_back(plan);
    }
  }
  std::ranges::stable_sort(plans, {}, [&](const WinogradPlan& each) { return cycles_of(each, target); });
  return plans;
}

bool winograd_beats_bfloat16(const Node& node, const Target& target) {
  if (node.op.as<ops::Convolve>() == nullptr) return false;
  const std::vector<WinogradPlan> plans = WinogradPlan::candidates(node, target);
  if (plans.empty()) return false;
  const WinogradPlan& plan = plans.front();
  // A step takes two channels, from weights of the size of one float32. The input must be rounded first.
  const int64_t positions = loop::estimate(product(node.output().shape())) / plan.features;
  const int64_t steps = (plan.channels + 1) / 2 * plan.axes[0].taps() * plan.axes[1].taps();
  const double vectors = static_cast<double>(positions * plan.channels * bytes_of(DType::F32)) / target.vector_bytes;
  constexpr double cycles_to_round = 3;
  return cycles_of(plan, target) < product_cycles(target, positions, steps, plan.features) + vectors * cycles_to_round;
}

std::string WinogradPlan::name() const {
  return fmt::format("winograd {}x{} with strides {}x{} across axis {}", axes[0].results, axes[1].results,
                     axes[0].stride(), axes[1].stride(), plane_axis);
}

Weight WinogradPlan::packed(const Tensor& weights, int width) const {
  const PanelShape panels{static_cast<size_t>(matrices()), static_cast<size_t>(channels), static_cast<size_t>(features),
                          sizeof(float), static_cast<size_t>(width)};
  return {weights, fmt::format("{} in panels of {}", name(), width), static_cast<int64_t>(panels.bytes()),
          [plan = *this, width](const Tensor& source, std::byte* to) {
            transform_weights(plan, source, width, reinterpret_cast<float*>(to));
          },
          panels};
}

}  // namespace ferrule::cpu
