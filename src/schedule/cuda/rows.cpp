// Softmax and the norms. A team walks its row once for each reduction and once to store it, and after the first walk
// finds it in the cache.

#include "ops/reduction.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/sums.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

Index at_column(Index row, const Expr& column) {
  row.push_back(column);
  return row;
}

Expr reduce_row(KernelWriter& kernel, const Node& node, const Index& row, const Team& team) {
  const Operand input = kernel.operand(node.inputs[0]);
  const auto term_at = [&](const Expr& column) {
    return loop::cast(accumulator_for(input.dtype), input(at_column(row, column)));
  };
  const loop::Operation combine = node.op.as<ops::Reduce>()->combine;
  return loop::cast(input.dtype, reduce_along(kernel.code, combine, input.dim(-1), team, term_at));
}

void store_row(KernelWriter& kernel, const Index& row, const Lanes& lanes, const Team& team) {
  loop::Builder& code = kernel.code;
  const Dim vectors = lanes.vectors_in(kernel.result.dim(-1));
  const Dim turns = loop::simplify(loop::ceil_div(vectors, team.size()));
  const int64_t block_size = std::min(block_size_for(turns), PendingStore::most);
  code.repeat("block", loop::simplify(loop::ceil_div(turns, block_size)), [&](const Expr& block) {
    std::vector<PendingStore> stores;
    for (int64_t turn = 0; turn < block_size; ++turn) {
      const Expr vector = (block * block_size + turn) * team.size() + team.member();
      const Index at = at_column(row, lanes.position(clamped_position(code, "vector", vector, vectors)));
      std::vector<Expr> values = lanes.values(code, kernel.operand(kernel.stage.root().output())(at));
      for (Expr& value : values) value = code.let("result", value);
      stores.push_back({kernel.result, at, values, loop::simplify(team.is_needed() && vector < vectors)});
    }
    for (const PendingStore& store : stores) store.write(code, lanes);
  });
}

}  // namespace

void write_rows(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const Shape rows(kernel.result.shape.begin(), kernel.result.shape.end() - 1);
  const Lanes lanes = Lanes::dividing(kernel.result.dim(-1));
  const Dim vectors = lanes.vectors_in(kernel.result.dim(-1));
  const TeamLayout layout = TeamLayout::best_for(kernel.target, product(rows), vectors);
  spread_teams(code, rows, layout, [&](const Index& row, const Team& team) {
    hold_row_values(kernel, kernel.stage, row, [&](const Node& node) { return reduce_row(kernel, node, row, team); });
    store_row(kernel, row, lanes, team);
  });
}

}  // namespace ferrule::cuda
