// The operators that take positions from data and have loops of their own: the check of indices, and scatter.

#include "ops/indexing.h"

#include <algorithm>

#include "graph/plain_loops.h"
#include "loop/simplify.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/loop_nest.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Fewer indices are not worth the code of a second loop.
constexpr int64_t least_indices_for_vectors = 256;
// The part of a row that one task scatters.
constexpr int64_t columns_in_task = 1024;

bool checks_many_indices(const KernelWriter& kernel) {
  return kernel.stage.root().op.as<ops::CheckIndices>() != nullptr &&
         product(kernel.stage.root().inputs[0].shape())->bounds.max >= least_indices_for_vectors;
}

/// The vectors only note that some index is bad. The operator's own loop then reports the first, whatever the threads.
void write_index_check(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const Node& node = kernel.stage.root();
  const auto& check = *node.op.as<ops::CheckIndices>();
  const std::vector<Operand> indices = kernel.operands(node);
  const loop::Buffer has_failed = code.stack_buffer("has_failed", DType::I32, 1);
  code.store(has_failed, int64_t{0}, 0);
  if (check.only_tests) code.store(kernel.result.buffer(), int64_t{0}, int64_t{0});

  const LoopNest nest({indices[0], kernel.result.pointer}, indices[0], {});
  spread_vectors(kernel, nest, [&](const Binding& binding) {
    const Expr index = code.let("index", vectorise(nest.value, binding));
    if (!check.only_tests) store_vector(code, nest.place, binding, check.position_of(index));
    const Expr& mask = binding.lanes.mask;
    const Expr is_bad = loop::cast(DType::I32, mask.defined() ? mask && !check.accepts(index) : !check.accepts(index));
    const Expr any = is_bad.lanes() == 1 ? is_bad : loop::combine_lanes(loop::Operation::MaxLanes, is_bad);
    code.when(any != 0, [&] { code.store(has_failed, int64_t{0}, 1); });
  });
  code.when(has_failed[int64_t{0}] != 0, [&] { write_plain_loops(code, node.op, kernel.result, indices); });
}

/// Updates that differ on an axis other than the scatter's never meet, so those axes are shared among the threads. The
/// updates of one element keep their order.
void write_scatter(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const auto& scatter = *kernel.stage.root().op.as<ops::Scatter>();
  const std::vector<Operand> operands = kernel.operands(kernel.stage.root());
  const Operand& indices = operands[1];
  const Operand& updates = operands[2];
  fill(kernel, kernel.result, operands[0]);

  const Shape& shape = updates.shape;
  const bool has_rows = scatter.axis < updates.rank() - 1;
  Shape tasks = shape;
  tasks[scatter.axis] = int64_t{1};
  if (has_rows) tasks.back() = loop::simplify(loop::ceil_div(shape.back(), columns_in_task));
  const int64_t columns = has_rows ? std::min(loop::estimate(shape.back()), columns_in_task) : 1;

  spread(kernel, tasks, steps_to_expect(shape[scatter.axis]) * columns * 2, [&](const Index& task) {
    code.repeat("k", shape[scatter.axis], [&](const Expr& k) {
      Index at = task;
      at[scatter.axis] = k;
      const Expr column = loop::index_variable("column", shape.back());
      if (has_rows) at.back() = column;
      const Expr place = kernel.result(scatter.destination(at, indices, kernel.result.shape));
      const Expr value = scatter.combined(place, updates(at));
      const auto update = [&](const Lanes& vector) {
        const Binding binding{{}, column, vector};
        store_vector(code, place, binding, vectorise(value, binding));
      };
      if (!has_rows) return update({int64_t{0}});
      // A row is a run of vectors if it all goes to one row of the result.
      const int lanes = loop::depends_on(indices(at), column) ? 1 : lanes_along(shape.back(), kernel.lanes());
      const Expr begin = task.back() * columns_in_task;
      for_each_vector(code, begin, loop::simplify(loop::min(begin + columns_in_task, shape.back())), lanes, update);
    });
  });
}

}  // namespace

const Generator check_indices_generator{"check_indices", checks_many_indices, write_index_check};

const Generator scatter_generator{
    "scatter", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<ops::Scatter>() != nullptr; },
    write_scatter};

}  // namespace ferrule::cpu
