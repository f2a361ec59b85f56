#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/window.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/winograd/toom_cook.h"
#include "schedule/memory/weight_table.h"

namespace ferrule::cpu {

/// How one spatial axis is cut into patches. The positions of a patch are `window.dilation` apart, so a dilated
/// convolution is several ordinary ones, interleaved.
struct PatchAxis {
  ops::WindowAxis window;
  int results = 1;

  int taps() const { return static_cast<int>(*window.taps.integer()); }
  int stride() const { return static_cast<int>(window.stride); }
  int points() const { return (results - 1) * stride() + taps(); }
  /// The most taps that are transformed together.
  int taps_in_phase() const { return (taps() + stride() - 1) / stride(); }
  ToomCook transforms() const;
  int64_t matrices() const { return std::ssize(transforms().weights); }
  Dim patches() const;
  loop::Expr first_result(const loop::Expr& patch) const;
  /// How many results a patch that starts there has, which is fewer at the edge.
  loop::Expr results_from(const loop::Expr& first) const;
};

/// A convolution with one spatial axis counts as having a height of 1. One with three is a convolution of planes, whose
/// channels are those of all the planes under its window, one plane after the other.
struct WinogradPlan {
  std::array<PatchAxis, 2> axes;
  ops::WindowAxis planes;
  int64_t plane_axis;  ///< Among the spatial axes.
  Dim batch;
  int64_t channels;
  int64_t features;

  /// The last transform enlarges the errors of the sums over the channels, so those are taken in short blocks.
  static constexpr int64_t longest_sum = 256;

  int points() const { return axes[0].points() * axes[1].points(); }
  /// It tells apart the plans that derive different tables from the same weights.
  std::string name() const;
  /// The matrices of transformed weights, which several points may share.
  int64_t matrices() const;
  loop::Expr matrix_at(const loop::Expr& point) const;
  int64_t plane_taps() const { return *planes.taps.integer(); }
  int64_t plane_channels() const { return channels / plane_taps(); }
  Shape patch_grid() const { return {batch, planes.output(), axes[0].patches(), axes[1].patches()}; }

  /// The plan was chosen for the typical sizes. At others, the patches of a wide dilation may lie mostly on padding,
  /// and those of a stride may be too few.
  loop::Expr suits_the_sizes() const;

  /// The plans that beat direct convolution once their transforms and larger weights are counted, the fastest first.
  static std::vector<WinogradPlan> candidates(const Node& convolution, const Target& target);
  /// The weights, transformed, as panels for one matrix product at each point.
  Weight packed(const Tensor& weights, int width) const;
};

/// Whether the node is a convolution that is faster by Winograd in float32 than directly in bfloat16.
bool winograd_beats_bfloat16(const Node& node, const Target& target);

}  // namespace ferrule::cpu
