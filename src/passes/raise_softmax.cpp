#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

/// The axis along which `total` combines `x`, if it does.
std::optional<int64_t> reduced_axis(Value total, loop::Operation combine, Value x) {
  const auto reduced = match<Reduce>(total);
  if (!reduced || reduced->combine != combine || reduced[0] != x || reduced->axes.size() != 1) return std::nullopt;
  return reduced->axes.front();
}

/// `form(x, axis)`, if `powers` is exp(x - max(x)) and `total` is their sum, both along that axis.
Value raise(Value (*form)(Value, int64_t), Value powers, Value total) {
  const auto shifted = match_function(Operation::Sub, match_function(Operation::Exp, powers)[0]);
  if (!shifted) return {};
  const std::optional<int64_t> axis = reduced_axis(shifted[1], Operation::Max, shifted[0]);
  return axis && axis == reduced_axis(total, Operation::Add, powers) ? form(shifted[0], *axis) : Value();
}

/// e / sum(e)
Value written_out_softmax(Value y) {
  const auto quotient = match_function(Operation::Div, y);
  return raise(softmax, quotient[0], quotient[1]);
}

/// s - log(sum(exp(s)))
Value written_out_log_softmax(Value y) {
  const auto difference = match_function(Operation::Sub, y);
  const Value total = match_function(Operation::Log, difference[1])[0];
  const Value powers = match<Reduce>(total)[0];
  return match_function(Operation::Exp, powers)[0] == difference[0] ? raise(log_softmax, powers, total) : Value();
}

}  // namespace

Program raise_softmax(const Program& program) {
  return rewrite(program, first_of({written_out_softmax, written_out_log_softmax}));
}

}  // namespace ferrule::passes
