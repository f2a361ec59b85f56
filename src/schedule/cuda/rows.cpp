// Softmax and the norms. A team walks its row once for each reduction and once to store it, and after the first walk
// finds it in the cache.

#include "ops/reduction.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/sums.h"
#include "schedule/cuda/threads.h"
#include "schedule/row_values.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

Index at_column(Index row, const Expr& column) {
  row.push_back(column);
  return row;
}

Expr reduce_row(KernelWriter& kernel, const Node& node, const Index& row, const Team& team) {
  const Operand input = kernel.operand(node.inputs[0]);
  const loop::Operation combine = node.op.as<ops::Reduce>()->combine;
  const Expr share = new_total(kernel.code, combine, accumulator_for(input.dtype));
  team.repeat(input.dim(-1), [&](const Expr& column) {
    accumulate(kernel.code, combine, share, loop::cast(share.dtype(), input(at_column(row, column))));
  });
  return loop::cast(input.dtype, team.combine(combine, share));
}

}  // namespace

void write_rows(KernelWriter& kernel) {
  const Stored& result = kernel.result;
  const Shape rows(result.shape.begin(), result.shape.end() - 1);
  const int64_t size = Team::size_for(kernel.target, product(rows), result.dim(-1));
  spread_teams(kernel.code, rows, size, [&](const Index& row, const Team& team) {
    hold_row_values(kernel, row, [&](const Node& node) { return reduce_row(kernel, node, row, team); });
    team.repeat(result.dim(-1), [&](const Expr& column) {
      const Index at = at_column(row, column);
      kernel.code.store(result.buffer(), result.offset(at), kernel.operand(kernel.group.root().output())(at));
    });
  });
}

}  // namespace ferrule::cuda
