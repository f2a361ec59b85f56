#include "schedule/cpu/winograd/range_check.h"

#include <algorithm>

#include "schedule/cpu/vectorise.h"
#include "schedule/cpu/winograd/toom_cook.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Operation;
using enum DType;

// The masses of a row of pixels, or of windows, are one vector.
constexpr int row_lanes = ToomCook::max_points;
// The squares of smaller inputs may underflow, and so be missing from the energy.
constexpr double least_mass = 0x1p-40;

/// The lanes `first + i * step`, with the last of `count` repeated up to `lanes`.
std::vector<int> lanes_from(int first, int step, int count, int lanes) {
  std::vector<int> order(lanes);
  for (int i = 0; i < lanes; ++i) order[i] = first + std::min(i, count - 1) * step;
  return order;
}

/// Lane i of the result is the sum of the lanes of `vectors[i]`. Summing them together takes far fewer shuffles.
Expr sum_each(loop::Builder& code, std::vector<Expr> vectors) {
  const int count = static_cast<int>(vectors.size());
  for (int terms = vectors[0].lanes(); terms > 1 || vectors.size() > 1; terms = std::max(terms / 2, 1)) {
    std::vector<Expr> merged;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const std::vector<Expr> pair{vectors[i], vectors[std::min(i + 1, vectors.size() - 1)]};
      const int lanes = vectors[i].lanes() * (vectors.size() > 1 ? 2 : 1);
      const auto every = [&](int step, int first) {
        return loop::shuffle(pair, lanes_from(first, step, lanes / step, lanes / step));
      };
      merged.push_back(code.let("sums", terms > 1 ? every(2, 0) + every(2, 1) : every(1, 0)));
    }
    vectors = std::move(merged);
  }
  return loop::shuffle(vectors, lanes_from(0, 1, count, row_lanes));
}

}  // namespace

RangeCheck::RangeCheck(KernelWriter& kernel, const CheckedPlan& checked)
    : code_(kernel.code),
      plan_(checked.plan),
      lanes_(kernel.target.vector_bytes / bytes_of(F32)),
      scales_{kernel.weight(checked.scales.packed(plan_, ops::constant_behind(kernel.stage.anchor->inputs[1])))},
      pixel_masses_(code_.stack_buffer("pixel_masses", F32, int64_t{plan_.axes[0].points()} * row_lanes)),
      energy_(code_.local("energy", loop::constant({F32, lanes_}, 0))) {}

void RangeCheck::measure_row(const Expr& row, const Expr& plane, std::span<const loop::Buffer> pixels) {
  const loop::Buffer scales = scales_.advanced(plane * plan_.plane_channels());
  std::vector<Expr> masses(pixels.size());
  for (Expr& mass : masses) mass = code_.local("mass", loop::constant({F32, lanes_}, 0));
  for_each_vector(code_, 0, plan_.plane_channels(), lanes_, [&](const Lanes& lanes) {
    const Expr mass_scale = code_.let("mass_scale", scales.load(lanes.positions(), lanes.mask));
    Expr squares;
    for (size_t i = 0; i < pixels.size(); ++i) {
      const Expr x = code_.let("x", loop::abs(pixels[i].load(lanes.positions(), lanes.mask)));
      code_.assign(masses[i], loop::multiply_add(x, mass_scale, masses[i]));
      squares = code_.let("squares", i == 0 ? x * x : loop::multiply_add(x, x, squares));
    }
    const Expr energy_scale = scales.load(lanes.positions(plan_.channels), lanes.mask);
    code_.assign(energy_, loop::multiply_add(squares, energy_scale, energy_));
  });
  const Expr place = loop::ramp(row * row_lanes, 1, row_lanes);
  const Expr sums = sum_each(code_, masses);
  code_.store(pixel_masses_, place, loop::if_then_else(plane == 0, sums, pixel_masses_[place] + sums));
}

Expr RangeCheck::failures(const loop::Buffer& transformed, int64_t length) {
  const auto& [down, across] = plan_.axes;
  std::vector<Expr> masses(down.results);
  // Magnitudes compare as integers do, with NaN above all.
  const auto bits_of = [](const Expr& magnitude) { return loop::bitcast(U32, magnitude); };
  Expr heaviest = loop::constant({U32, row_lanes}, 0);
  for (int row = 0; row < down.results; ++row) {
    masses[row] = window_masses(row);
    heaviest = loop::max(heaviest, bits_of(masses[row]));
  }
  const Expr energy = code_.let("energy", loop::combine_lanes(Operation::SumLanes, energy_));
  // Where the products of a window have one sign, their errors grow with its mass and not with its energy.
  const Expr error =
      loop::bitcast(F32, loop::combine_lanes(Operation::MaxLanes, heaviest)) * scales_[2 * plan_.channels];
  const Expr needed = code_.let("needed", loop::bitcast(F32, loop::max(bits_of(loop::apply(Operation::Sqrt, {energy})),
                                                                       bits_of(error + least_mass))));

  const Expr first_row =
      (loop::constant({I32, row_lanes}, 1) << loop::ramp(0, 1, row_lanes)) & ((1 << across.results) - 1);
  Expr bits = loop::constant({I32, row_lanes}, 0);
  for (int row = 0; row < down.results; ++row) {
    bits = bits | loop::select(masses[row] > needed, 0, first_row << (row * across.results));
  }
  const Expr failures = code_.local("failures", loop::combine_lanes(Operation::SumLanes, bits));
  // A patch of zeros gives exact zeros.
  code_.when(energy == 0, [&] { code_.assign(failures, loop::select(is_all_zero(transformed, length), 0, failures)); });
  return failures;
}

Expr RangeCheck::window_masses(int row) {
  const auto& [down, across] = plan_.axes;
  const auto pixel_row = [&](int64_t number) { return pixel_masses_[loop::ramp(number * row_lanes, 1, row_lanes)]; };
  Expr columns = pixel_row(row * down.window.stride);
  for (int tap = 1; tap < down.taps(); ++tap) columns = columns + pixel_row(row * down.window.stride + tap);
  const auto under = [&](int tap) {
    return loop::shuffle({columns}, lanes_from(tap, across.stride(), across.results, row_lanes));
  };
  Expr masses = under(0);
  for (int tap = 1; tap < across.taps(); ++tap) masses = masses + under(tap);
  return code_.let("window_masses", masses);
}

Expr RangeCheck::is_all_zero(const loop::Buffer& values, int64_t length) {
  const Expr magnitudes = code_.local("magnitudes", loop::constant({F32, lanes_}, 0));
  for_each_vector(code_, 0, length, lanes_, [&](const Lanes& lanes) {
    code_.assign(magnitudes, magnitudes + loop::abs(values.load(lanes.positions(), lanes.mask)));
  });
  return loop::combine_lanes(Operation::SumLanes, magnitudes) == 0;
}

}  // namespace ferrule::cpu
