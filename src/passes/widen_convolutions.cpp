#include <algorithm>

#include "base/multiples.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/nn/common.h"
#include "ops/products.h"
#include "ops/require.h"
#include "ops/window.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

// A second kernel and the memory between the two must be paid for.
constexpr double most_of_direct_cycles = 0.6;
// The sum of the taps is written out, and should stay one kernel.
constexpr int64_t most_moved_taps = 25;

/// How many of the last spatial axes should give up their taps. The weights are [features, channels, taps...].
int64_t axes_to_move(const Convolve& op, const std::vector<int64_t>& weights, const Shape& result, int64_t lanes) {
  const int64_t features = weights[0];
  int64_t depth = 1;
  for (const int64_t size : std::span(weights).subspan(1)) depth *= size;
  // The wide result covers all that the windows do, so it has this many pixels for each one of the result.
  double pixels = 1;
  // For one pixel, with two multiply-adds in each cycle. The features of a narrow result are added up one by one.
  const auto cycles = [&](int64_t taps) {
    const int64_t multiplying = depth / taps * ceil_div(taps * features, lanes) / 2;
    const int64_t adding = taps > 1 ? taps * std::min<int64_t>(features, 3) : 0;
    return pixels * static_cast<double>(multiplying) + static_cast<double>(adding);
  };
  int64_t best = 0;
  double least = most_of_direct_cycles * cycles(1);
  for (int64_t axes = 1, taps = 1; axes <= std::ssize(op.strides) && op.strides.end()[-axes] == 1; ++axes) {
    taps *= weights.end()[-axes];
    const int64_t size = std::max<int64_t>(loop::estimate(result.end()[-axes - 1]), 1);
    const int64_t margin = (weights.end()[-axes] - 1) * op.dilations.end()[-axes];
    pixels *= static_cast<double>(size + margin) / static_cast<double>(size);
    // The wide result may take no more memory than twice the input's.
    if (taps > most_moved_taps || pixels * static_cast<double>(taps * features) > 2 * static_cast<double>(weights[1]))
      break;
    if (cycles(taps) < least) std::tie(best, least) = std::pair(axes, cycles(taps));
  }
  return best;
}

/// Gives each moved tap features of its own, and adds those up from the pixels under the window.
Value move_taps_to_features(Value y, int64_t lanes) {
  const auto convolution = match<Convolve>(y);
  if (convolution->groups != 1 || y.dtype() != DType::F32) return {};
  const Value weights = convolution[1];
  // One feature has vectors along its channels already.
  if (!weights.constant() || weights.constant().size() == 0 || weights.dim(0).is(1)) return {};
  const std::vector<int64_t>& sizes = weights.constant().shape();
  const int64_t moved = axes_to_move(*convolution.op, sizes, y.shape(), lanes);
  if (moved == 0) return {};
  // The wide convolution has a smaller window, so it would accept an input that this one must refuse.
  keep_requirements(*convolution.node);

  const Shape taps(weights.shape().end() - moved, weights.shape().end());
  const Dim& features = weights.dim(0);
  Axes order = all_axes(weights.rank());
  std::rotate(order.begin(), order.end() - moved, order.end());
  const Shape kept(weights.shape().begin() + 1, weights.shape().end() - moved);
  const Value wide_weights =
      reshape(transpose(weights, order), joined({{product(taps) * features}, kept, Shape(moved, 1)}));
  const Value wide = convolve(*convolution.op, convolution[0], wide_weights);

  Value sum = convolution[2];
  for (int64_t tap = 0; tap < *product(taps).integer(); ++tap) {
    Shape starts(y.rank(), 0);
    starts.back() = tap * features;
    const Index at = unflatten(tap, taps);
    for (int64_t i = 0; i < moved; ++i) starts.end()[i - moved - 1] = at[i] * convolution->dilations.end()[i - moved];
    const Value part = slice(wide, starts, y.shape(), Shape(y.rank(), 1));
    sum = sum ? part + sum : part;
  }
  return sum;
}

}  // namespace

Program widen_convolutions(const Program& program, const Target& target) {
  if (has_gpu(target)) return program;
  const int64_t lanes = target.vector_bytes / bytes_of(DType::F32);
  return rewrite(program, [lanes](const Node& node) {
    const Value y = is_any<Convolve>(node) ? move_taps_to_features(node.output(), lanes) : Value();
    return y ? Values{y} : Values{};
  });
}

}  // namespace ferrule::passes
