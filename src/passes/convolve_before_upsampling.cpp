#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/require.h"
#include "ops/window.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

// Another kernel, and adding its result, must be paid for.
constexpr int64_t least_upsampling = 2;
constexpr int64_t least_upsampled_channels = 32;

/// A nearest-neighbour resize is one of these for each spatial axis.
Match<Gather> match_picked_pixels(Value x) {
  const auto picked = match<Gather>(x);
  const bool is_spatial = picked && picked->axis > 0 && picked->axis < x.rank() - 1 && picked[1].rank() == 1;
  return is_spatial && can_absorb(x) ? picked : Match<Gather>();
}

Value before_upsampling(Value x) {
  while (const auto picked = match_picked_pixels(x)) x = picked[0];
  return x;
}

bool is_upsampled(Value x) {
  const auto size_of = [](Value images) { return loop::estimate(product(images.shape())); };
  const Value small = before_upsampling(x);
  return small != x && size_of(x) / least_upsampling >= size_of(small) &&
         x.dim(-1).integer().value_or(0) >= least_upsampled_channels;
}

/// Does to `small` what made `like`.
Value upsampled_like(Value like, Value small) {
  const auto picked = match_picked_pixels(like);
  return picked ? small.builder().add(picked.node->op, {upsampled_like(picked[0], small), picked[1]}).front() : small;
}

/// Sizes that a concatenation requires to be equal may be written differently, and would then be broadcast.
Value with_pixels_of(Value y, Value x) {
  Shape shape = y.shape();
  shape.back() = x.dim(-1);
  return same(shape, x.shape()) ? x : slice(x, Shape(x.rank(), 0), shape, Shape(x.rank(), 1));
}

Value of_channels(Value weights, const Dim& first, const Dim& count) {
  Shape starts(weights.rank(), 0);
  Shape sizes = weights.shape();
  starts[1] = first;
  sizes[1] = count;
  return slice(weights, starts, sizes, Shape(weights.rank(), 1));
}

/// convolve(concat(upsample(a), b), w) = upsample(convolve(a, w_a)) + convolve(b, w_b), for a pointwise convolution.
Value convolve_small_part(Value y) {
  const auto convolution = match<Convolve>(y);
  const auto whole = match<Concat>(convolution[0]);
  const Value weights = convolution[1];
  if (!whole || whole->axis != y.rank() - 1 || !can_absorb(convolution[0]) || y.dtype() != DType::F32) return {};
  const std::vector<WindowAxis> windows = convolution->windows(convolution[0].type(), weights.type());
  const bool is_pointwise = convolution->groups == 1 && std::ranges::all_of(windows, &WindowAxis::is_identity);
  const Values& parts = whole.node->inputs;
  const auto has_fixed_channels = [](Value part) { return part.dim(-1).integer().value_or(0) > 0; };
  if (!is_pointwise || !weights.constant() || parts.size() < 2 || !std::ranges::all_of(parts, has_fixed_channels))
    return {};
  const auto upsampled = std::ranges::find_if(parts, is_upsampled);
  if (upsampled == parts.end()) return {};
  keep_requirements(*whole.node);

  Values other_parts;
  Values other_weights;
  Value addend;
  int64_t first = 0;
  for (auto part = parts.begin(); part != parts.end(); first += *part++->dim(-1).integer()) {
    const Value own_weights = of_channels(weights, first, part->dim(-1));
    if (part == upsampled) {
      addend = upsampled_like(*part, convolve(*convolution.op, before_upsampling(*part), own_weights));
    } else {
      other_parts.push_back(with_pixels_of(y, *part));
      other_weights.push_back(own_weights);
    }
  }
  const auto joined = [](const Values& all, int64_t axis) { return all.size() == 1 ? all.front() : concat(all, axis); };
  return convolve(*convolution.op, joined(other_parts, whole->axis), joined(other_weights, 1), convolution[2]) +
         with_pixels_of(y, addend);
}

}  // namespace

Program convolve_before_upsampling(const Program& program, const Target& target) {
  if (has_gpu(target)) return program;
  return rewrite(program, [](const Node& node) {
    const Value y = is_any<Convolve>(node) ? convolve_small_part(node.output()) : Value();
    return y ? Values{y} : Values{};
  });
}

}  // namespace ferrule::passes
