#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

bool is_zero(Value fill) { return fill.constant() && fill.constant().at(0).real() == 0; }

/// For amounts in the order [batch, space..., channels].
bool only_widens_space(const Shape& amounts) {
  return amounts.front().is(0) && amounts.back().is(0) &&
         std::ranges::all_of(amounts, [](const Dim& amount) { return amount->bounds.min >= 0; });
}

/// convolve(pad(x, 0)) = convolve(x) with more padding. The same does not hold for a max pool, where zeros can win.
Value pad_in_convolution(Value y) {
  const auto convolution = match<Convolve>(y);
  // A pad on the model's input stands before the transpose to channels-last.
  const auto to_layout = match<Transpose>(convolution[0]);
  const auto padded = match<Pad>(to_layout ? to_layout[0] : convolution[0]);
  if (!padded || !is_zero(padded[1])) return {};

  const Axes order = to_layout ? to_layout->permutation : all_axes(y.rank());
  const Shape before = permuted(padded->before, order);
  const Shape after = permuted(padded->after, order);
  if (!only_widens_space(before) || !only_widens_space(after)) return {};

  Convolve wider = *convolution.op;
  for (size_t axis = 0; axis < wider.before.size(); ++axis) {
    wider.before[axis] = wider.before[axis] + before[axis + 1];
    wider.after[axis] = wider.after[axis] + after[axis + 1];
  }
  const Value x = transpose(padded[0], order);
  y.builder().set_origin(padded.node->origin);
  y.builder().absorb_origin(*convolution.node);
  return convolve(std::move(wider), x, convolution[1], convolution[2]);
}

}  // namespace

Program fold_padding(const Program& program) { return rewrite(program, first_of({pad_in_convolution})); }

}  // namespace ferrule::passes
