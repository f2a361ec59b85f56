#include "schedule/cpu/bands/plan.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/products.h"
#include "schedule/cpu/products/convolution.h"
#include "schedule/cpu/sliding_tile.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::estimate;
using ops::WindowAxis;

// A row of taps is written out in full, and a window's sum needs no blocks.
constexpr int64_t max_band_taps = 11;
// With a longer stride or dilation, little of a line buffer would be read.
constexpr int64_t max_band_step = 4;
// A kernel's compile time grows faster than its size.
constexpr int64_t max_band_layers = 6;
// Strips also repeat the columns where they meet.
constexpr int64_t least_strip_columns = 48;
constexpr int64_t caches_to_pay_for_copying = 8;
// Of the work on an image, the share that may be repeated where two bands meet.
constexpr double most_repeated = 0.04;

bool is_float32_images(Value x) {
  return x.dtype() == DType::F32 && x.rank() == 4 && x.dim(3).integer().value_or(0) > 0;
}

std::optional<BandLayer> pool_layer(const Stage& stage, const ops::ReduceWindow& pool) {
  const std::vector<WindowAxis> windows = pool.windows(stage.anchor->inputs[0].type());
  if (!windows[0].is_identity() || !windows[3].is_identity()) return std::nullopt;
  return BandLayer{&stage, windows[1], windows[2], false};
}

std::optional<BandLayer> convolution_layer(const Stage& stage, const ops::Convolve& convolve) {
  const Node& node = *stage.anchor;
  const Value weights = node.inputs[1];
  if (!ops::constant_behind(weights) || ops::FactorTypes::of(node)) return std::nullopt;
  // Its own kernel reads the parts of a concatenation where they lie.
  if (can_read_parts(node) && std::ranges::count(stage.nodes, node.inputs[0].producer()) > 0) return std::nullopt;
  const std::vector<WindowAxis> windows = convolve.windows(node.inputs[0].type(), weights.type());
  const BandLayer layer{&stage, windows[0], windows[1], convolve.groups == 1};
  if (!layer.mixes_channels) return is_depthwise(convolve, weights) ? std::optional(layer) : std::nullopt;
  const bool is_strided = layer.down.stride > 1 || layer.across.stride > 1;
  return layer.is_pointwise() || is_strided ? std::optional(layer) : std::nullopt;
}

int64_t taps_of(const BandLayer& layer) { return estimate(layer.down.taps * layer.across.taps); }

int64_t weights_of(const BandLayer& layer) {
  return taps_of(layer) * layer.features() * (layer.mixes_channels ? layer.channels() : 1);
}

int64_t line_bytes(std::span<const BandLayer> layers, int64_t strip) {
  const std::vector<int64_t> columns = columns_of_layers(layers, strip);
  int64_t floats = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    floats += estimate(layers[i].down.span() * layers[i].columns_read(columns[i])) * layers[i].channels();
  }
  return floats * bytes_of(DType::F32);
}

/// Each band computes the rows under its own windows, so those where two bands meet are computed twice.
double share_repeated(std::span<const BandLayer> layers, int lanes) {
  int64_t rows = 0;
  double repeated = 0;
  double all = 0;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    const auto cycles = static_cast<double>(layer->row_cycles(lanes));
    repeated += cycles * static_cast<double>(rows);
    all += cycles * static_cast<double>(estimate(layer->result().dim(1)));
    rows = std::max<int64_t>((rows - 1) * layer->down.stride + estimate(layer->down.span()), 0);
  }
  return repeated / std::max(all, 1.0);
}

}  // namespace

std::optional<BandLayer> BandLayer::of(const Stage& stage) {
  const Node* node = stage.anchor;
  if (node == nullptr || !is_float32_images(node->inputs[0]) || !is_float32_images(node->output())) return std::nullopt;
  std::optional<BandLayer> layer;
  if (const auto* pool = node->op.as<ops::ReduceWindow>()) layer = pool_layer(stage, *pool);
  if (const auto* convolve = node->op.as<ops::Convolve>()) layer = convolution_layer(stage, *convolve);
  const auto is_modest = [](const WindowAxis& window) {
    return window.taps.integer().value_or(INT64_MAX) <= max_band_taps &&
           std::max(window.stride, window.dilation) <= max_band_step;
  };
  // With a few features most of each vector would be empty.
  constexpr int64_t least_features = 4;
  const bool fits = layer && is_modest(layer->down) && is_modest(layer->across) && layer->features() >= least_features;
  return fits ? layer : std::nullopt;
}

loop::Expr BandLayer::columns_read(const loop::Expr& count) const {
  return columns_under(mixes_channels ? count : count + (SlidingTile::max_windows - 1));
}

int64_t BandLayer::row_cycles(int lanes) const {
  constexpr int64_t cycles_to_store = 2;
  return estimate(result().dim(2)) * (weights_of(*this) / 2 + features() * cycles_to_store) / lanes;
}

std::vector<int64_t> columns_of_layers(std::span<const BandLayer> layers, int64_t strip) {
  std::vector<int64_t> columns(layers.size());
  for (size_t i = layers.size(); i-- > 0;) {
    columns[i] = std::clamp<int64_t>(layers[i].result().dim(2)->bounds.max, 1, strip);
    strip = estimate(layers[i].columns_under(columns[i]));
  }
  return columns;
}

int64_t widest_strip(std::span<const BandLayer> layers, const Target& target) {
  // The rest is for the weights, and for the input and result on their way through.
  const int64_t room = target.l2_bytes * 3 / 4;
  constexpr int64_t most_columns = 512;
  int64_t strip = most_columns;
  while (strip > 0 && line_bytes(layers, strip) > room) strip -= SlidingTile::max_windows;
  return strip;
}

bool is_worth_keeping_in_lines(Value images, const Target& target) {
  return is_float32_images(images) && estimate(product(images.shape())) * bytes_of(DType::F32) > target.l2_bytes;
}

bool suit_bands(std::span<const BandLayer> layers, const Target& target) {
  // A depthwise layer that comes first has its input copied, which pays only where its result would go far.
  const int64_t first_bytes = estimate(product(layers.front().result().shape())) * bytes_of(DType::F32);
  if (!layers.front().mixes_channels && first_bytes <= caches_to_pay_for_copying * target.l2_bytes) return false;
  int64_t weights = 0;
  for (const BandLayer& layer : layers) weights += weights_of(layer);
  // Each row reads all the weights.
  if (std::ssize(layers) > max_band_layers || weights * bytes_of(DType::F32) > target.l2_bytes / 4) return false;
  const int64_t width = estimate(layers.back().result().dim(2));
  const bool has_long_rows =
      width >= least_band_columns && widest_strip(layers, target) >= std::min(width, least_strip_columns);
  return has_long_rows && share_repeated(layers, target.vector_bytes / bytes_of(DType::F32)) <= most_repeated;
}

}  // namespace ferrule::cpu
