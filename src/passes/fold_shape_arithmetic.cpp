#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/sources.h"
#include "passes/builtin.h"

namespace ferrule::passes {
namespace {

using namespace ops;

Value list_contents(Value y) {
  if (!y.contents() || made_by<Constant>(y) || (made_by<Sizes>(y) && !y.constant())) return {};
  return from_contents(y.builder(), y.dtype(), *y.contents(), *fixed_sizes(y.shape()));
}

}  // namespace

Program fold_shape_arithmetic(const Program& program) { return rewrite(program, first_of({list_contents})); }

}  // namespace ferrule::passes
