#include "schedule/cpu/winograd_plan.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/panels.h"
#include "schedule/cpu/toom_cook.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

// The errors of two axes multiply, so each gets fewer points than one alone may have.
constexpr int max_points_of_two = 6;
// Weights are read once a run, so they come from memory.
constexpr double memory_bytes_per_cycle = 4;

/// Fetching the weights overlaps the arithmetic, though not entirely.
double product_cycles(const Target& target, int64_t rows, int64_t depth, int64_t columns) {
  const TileShape tile = TileShape::best_for(target, rows, columns);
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

}  // namespace

Dim PatchAxis::patches() const {
  return loop::simplify(loop::ceil_div(window.output(), results * window.dilation) * window.dilation);
}

loop::Expr PatchAxis::first_result(const loop::Expr& patch) const {
  return loop::simplify(loop::floor_div(patch, window.dilation) * (results * window.dilation) +
                        patch % window.dilation);
}

std::optional<WinogradPlan> WinogradPlan::choose(const Node& convolution, const Target& target) {
  const ops::Convolve& op = *convolution.op.as<ops::Convolve>();
  const Value x = convolution.inputs[0];
  const Value weights = convolution.inputs[1];
  std::vector<ops::WindowAxis> windows = op.windows(x.type(), weights.type());
  const auto suits = [](const ops::WindowAxis& window) {
    return window.stride == 1 && *window.taps.integer() < ToomCook::max_points;
  };
  if (op.groups != 1 || windows.size() > 2 || !std::ranges::all_of(windows, suits)) return std::nullopt;
  if (windows.size() == 1) windows.insert(windows.begin(), identity_window(loop::simplify(1)));

  WinogradPlan plan{
      {PatchAxis{windows[0]}, PatchAxis{windows[1]}}, x.dim(0), *weights.dim(1).integer(), *weights.dim(0).integer()};
  auto& [down, across] = plan.axes;
  const int64_t positions = loop::estimate(product(plan.patch_grid()));
  // A narrow win is not worth the larger weights and errors.
  double fewest_cycles = 0.9 * product_cycles(target, positions, plan.points() * plan.channels, plan.features);
  const int max_points = down.taps() > 1 && across.taps() > 1 ? max_points_of_two : ToomCook::max_points;
  const auto most_results = [&](const PatchAxis& axis) { return axis.taps() == 1 ? 1 : max_points + 1 - axis.taps(); };

  std::optional<WinogradPlan> best;
  for (down.results = std::min(down.taps(), 2); down.results <= most_results(down); ++down.results) {
    for (across.results = std::min(across.taps(), 2); across.results <= most_results(across); ++across.results) {
      const double cycles = cycles_of(plan, target);
      if (cycles >= fewest_cycles) continue;
      fewest_cycles = cycles;
      best = plan;
    }
  }
  return best;
}

Tensor WinogradPlan::pack(const Tensor& weights, int width) const {
  const Matrix down = ToomCook(axes[0].results, axes[0].taps()).weights;
  const Matrix across = ToomCook(axes[1].results, axes[1].taps()).weights;
  const int taps = axes[0].taps() * axes[1].taps();
  const Tensor by_tap = pack_panels(weights.reshaped({features, channels, taps}), {{}, {2, 1}, 0}, width);
  const int64_t panels = by_tap.shape()[1];
  const int64_t panel_size = channels * width;

  const Tensor packed = Tensor::allocate(DType::F32, {points(), panels, panel_size});
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int point = 0; point < points(); ++point) {
      float* __restrict out = packed.mutable_data<float>() + (point * panels + panel) * panel_size;
      std::fill_n(out, panel_size, 0.0F);
      for (int tap = 0; tap < taps; ++tap) {
        const auto factor = static_cast<float>(down[point / axes[1].points()][tap / axes[1].taps()] *
                                               across[point % axes[1].points()][tap % axes[1].taps()]);
        const float* in = by_tap.mutable_data<float>() + (panel * taps + tap) * panel_size;
        for (int64_t i = 0; i < panel_size && factor != 0; ++i) out[i] += factor * in[i];
      }
    }
  }
  return packed;
}

}  // namespace ferrule::cpu
