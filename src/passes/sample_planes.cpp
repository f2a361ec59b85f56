#include "ops/nn/sample_planes.h"

#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/grid_sample.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

// Fewer channels than this leave most of a vector along them empty.
constexpr int64_t channels_to_fill_vectors = 5;
// With this many, channels last reads whole cache lines, which pays for the transposes once a plane outgrows the cache.
constexpr int64_t channels_to_fill_lines = 32;
constexpr int64_t most_cached_pixels = 8192;
constexpr int most_steps_from_input = 4;

/// Whether an image is given, or is a few elementwise steps from one that is. One that layers make is likely to end up
/// with channels last.
bool arrives_in_planes(Value x, int steps = most_steps_from_input) {
  const Node* node = x.producer();
  if (node == nullptr || x.constant() || is_any<Broadcast>(*node)) return true;
  return steps > 0 && is_any<Elementwise, Cast, Slice, Concat>(*node) &&
         std::ranges::all_of(node->inputs, [&](Value input) { return arrives_in_planes(input, steps - 1); });
}

Value sample_where_planes_lie(Value y) {
  const auto sample = match<GridSample>(y);
  if (!sample || sample->mode != "linear" || sample->padding == "reflection") return {};
  const Value x = sample[0];
  if (x.rank() != 4 || x.dtype() != DType::F32 || sample[1].dtype() != DType::F32 || x.constant()) return {};
  if (x.dim(1)->bounds.max >= channels_to_fill_vectors && !arrives_in_planes(x)) return {};
  // Typical sizes are only guesses, and a wrong one would cost a small image more than a large one gains.
  const Dim touched = loop::simplify(loop::min(x.dim(2) * x.dim(3), y.dim(2) * y.dim(3)));
  if (x.dim(1)->bounds.min >= channels_to_fill_lines && touched->bounds.min > most_cached_pixels) return {};

  const Value grid = with_shape(sample[1], {x.dim(0), y.dim(2), y.dim(3), int64_t{2}}, "the grid");
  const SamplePlanes op{x.dim(2), x.dim(3), sample->padding == "zeros", sample->align_corners};
  const Value points = reshape(grid, {x.dim(0), y.dim(2) * y.dim(3), int64_t{2}});
  return reshape(ops::sample_planes(op, merge_trailing_axes(x, 2), points), y.shape());
}

}  // namespace

Program sample_planes(const Program& program, const Target& target) {
  return has_gpu(target) ? program : rewrite(program, first_of({sample_where_planes_lie}));
}

}  // namespace ferrule::passes
