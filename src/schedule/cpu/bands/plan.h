#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/window.h"
#include "schedule/fusion/fusion.h"

/// A chain of convolutions takes a band of an image through all its layers, row by row. Between two layers lies a line
/// buffer, which holds only the rows under the next one's window, so it stays in the cache however large the image is.
namespace ferrule::cpu {

/// Shorter rows leave too much of their last tile empty.
inline constexpr int64_t least_band_columns = 24;

/// A stage that slides a window over float32 images with channels last.
struct BandLayer {
  const Stage* stage;
  ops::WindowAxis down;
  ops::WindowAxis across;
  /// Otherwise it is a depthwise convolution or a pool.
  bool mixes_channels;

  /// Nothing if no chain can take the stage, or if it is likely to be faster as a Winograd convolution.
  static std::optional<BandLayer> of(const Stage& stage);

  Value input() const { return stage->anchor->inputs[0]; }
  Value result() const { return stage->root().output(); }
  int64_t channels() const { return *input().dim(3).integer(); }
  int64_t features() const { return *result().dim(3).integer(); }
  bool is_pointwise() const { return down.is_identity() && across.is_identity(); }
  /// The tile of any other layer also reads padding, or pixels past the last.
  bool reads_only_its_pixels() const { return is_pointwise() && mixes_channels; }

  /// The pixels of the input under `count` neighbouring windows.
  loop::Expr columns_under(const loop::Expr& count) const { return (count - 1) * across.stride + across.span(); }
  /// The same with those that a last, partial tile reads for nothing.
  loop::Expr columns_read(const loop::Expr& count) const;
  /// Roughly what one row of the result takes, at the typical sizes.
  int64_t row_cycles(int lanes) const;
};

/// The most columns that each layer computes for `strip` columns of the last.
std::vector<int64_t> columns_of_layers(std::span<const BandLayer> layers, int64_t strip);

/// The most columns of the last layer's result for which all the line buffers stay in the cache.
int64_t widest_strip(std::span<const BandLayer> layers, const Target& target);

/// Whether the value is too large to stay in the cache from one kernel to the next.
bool is_worth_keeping_in_lines(Value images, const Target& target);

/// Whether the layers lose next to nothing by running in bands.
bool suit_bands(std::span<const BandLayer> layers, const Target& target);

}  // namespace ferrule::cpu
