#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/require.h"
#include "ops/sources.h"
#include "passes/half.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

Value list_contents(Value y) {
  if (!y.contents() || made_by<Constant>(y) || (made_by<Sizes>(y) && !y.constant())) return {};
  keep_requirements(*y.producer());
  return from_contents(y.builder(), y.dtype(), *y.contents(), *fixed_sizes(y.shape()));
}

/// Contents are rounded at every node, so half-precision arithmetic must wait until it is in float32. So must the float
/// constants that may come from it, which a later pass folds.
Value list_contents_beside_half(Value y) {
  const bool must_wait = is_float(y.dtype()) && (y.constant() || (is_half(y) && made_by<Cast>(y) == nullptr));
  return must_wait ? Value() : list_contents(y);
}

}  // namespace

Program fold_shape_arithmetic(const Program& program) {
  return rewrite(program, first_of({has_half(program) ? list_contents_beside_half : list_contents}));
}

}  // namespace ferrule::passes
