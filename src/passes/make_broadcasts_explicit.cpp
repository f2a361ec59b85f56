#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "passes/passes.h"
#include "passes/shared_rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

Value broadcast_operands(Value y) {
  const auto f = match<Elementwise>(y);
  if (!f) return {};
  Values operands = f.node->inputs;
  for (Value& operand : operands) operand = broadcast(operand, y.shape());
  return operands == f.node->inputs ? Value() : elementwise(f->function, operands);
}

}  // namespace

Program make_broadcasts_explicit(const Program& program) {
  return rewrite(program, first_of({broadcast_operands, merge_broadcasts}));
}

}  // namespace ferrule::passes
