#include "schedule/cpu/elementwise.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// Loops over a tensor, with every run of axes that all its loads and stores walk evenly made one loop.
struct LoopNest {
  Index variables;
  Shape extents;
  loop::Substitution merged_away;

  LoopNest(const Index& at, const Shape& shape, const Expr& value, const Expr& destination) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis].is(1)) continue;
      const auto merges = [&](const Expr& expr) { return can_merge_axes(expr, at[axis], variables[0], extents[0]); };
      if (!variables.empty() && merges(destination) && merges(value)) {
        extents[0] = loop::simplify(extents[0] * shape[axis]);
        merged_away.emplace_back(at[axis], int64_t{0});
      } else {
        variables.insert(variables.begin(), at[axis]);
        extents.insert(extents.begin(), shape[axis]);
      }
    }
    if (variables.empty()) {
      variables.emplace_back();
      extents.emplace_back(int64_t{1});
    }
  }
};

void write_elementwise(KernelWriter& kernel) {
  const Node& root = kernel.group.root();
  if (const auto* pad = root.op.as<ops::Pad>()) {
    const std::vector<Operand> operands = kernel.operands(root);
    return fill_padded(kernel, kernel.result, operands[0], pad->before, pad->after, operands[1]);
  }
  fill(kernel, kernel.result, kernel.operand(root.output()));
}

void write_concat(KernelWriter& kernel) {
  const int64_t axis = kernel.group.root().op.as<ops::Concat>()->axis;
  Index corner(kernel.result.rank(), int64_t{0});
  for (const Operand& part : kernel.operands(kernel.group.root())) {
    fill(kernel, kernel.result, part, corner);
    corner[axis] = loop::simplify(corner[axis] + part.shape[axis]);
  }
}

}  // namespace

void fill(KernelWriter& kernel, const Stored& destination, const Operand& source, const Index& corner) {
  const Index at = index_variables(source.shape);
  Index in_destination = at;
  for (size_t axis = 0; axis < corner.size(); ++axis) in_destination[axis] = at[axis] + corner[axis];
  const Expr value = source(at);
  const Expr place = destination(in_destination);

  const LoopNest nest(at, source.shape, value, place);
  const Dim& length = nest.extents.back();
  const int lanes = lanes_along(length, kernel.lanes());
  const bool is_gathered = !is_contiguous_along(value, nest.variables.back());
  const int64_t cycles = cycles_of(value) + (is_gathered ? lanes : 0);
  // A long row is cut into pieces, so that even a single one is shared among the threads. A transpose takes one short
  // piece of every row before the next, and so uses the whole of each cache line that it gathers from.
  constexpr int64_t gathered_piece = 64;
  const bool is_transpose =
      is_gathered && nest.variables.size() > 1 && is_contiguous_along(value, nest.variables.end()[-2]);
  const int64_t piece = is_transpose ? gathered_piece : lanes * std::max<int64_t>(task_cycles / cycles, 1);
  const bool is_cut = loop::estimate(length) > 2 * piece || (nest.extents.size() == 1 && !length.integer());
  const Dim pieces = loop::simplify(is_cut ? loop::ceil_div(length, piece) : Expr(1));
  Shape tasks = nest.extents;
  tasks.back() = pieces;
  if (is_transpose) std::swap(tasks.end()[-2], tasks.back());

  spread(kernel, tasks, (is_cut ? piece : loop::estimate(length)) * cycles / lanes, [&](Index task) {
    if (is_transpose) std::swap(task.end()[-2], task.back());
    Binding binding{nest.merged_away, nest.variables.back()};
    for (size_t i = 0; i + 1 < task.size(); ++i) binding.others.emplace_back(nest.variables[i], task[i]);
    const auto write_vector = [&](const Lanes& vector) {
      binding.lanes = vector;
      store_vector(kernel.code, place, binding, vectorise(value, binding));
    };
    if (lanes == 1 && length.integer() && *length.integer() < 4) {
      for (int64_t i = 0; i < *length.integer(); ++i) write_vector({i});
      return;
    }
    if (!is_cut) return for_each_vector(kernel.code, 0, length, lanes, write_vector);
    const Expr begin = task.back() * piece;
    const Expr whole_end = loop::simplify(length - length % lanes);
    kernel.code.range("column", begin, loop::min(begin + piece, whole_end), lanes,
                      [&](const Expr& first) { write_vector({first, lanes}); });
    kernel.code.when(loop::simplify(length % lanes != 0) && task.back() == pieces - 1,
                     [&] { write_vector(Lanes::before(whole_end, lanes, length)); });
  });
}

void fill_padded(KernelWriter& kernel, const Stored& destination, const Operand& source, const Shape& before,
                 const Shape& after, const Operand& padding) {
  const auto may_cut = [](const Dim& amount) { return amount->bounds.min < 0; };
  if (std::ranges::any_of(before, may_cut) || std::ranges::any_of(after, may_cut)) {
    const auto element = [&](const Index& at) { return ops::Pad{before, after}.lower(at, source, padding).term; };
    return fill(kernel, destination, {destination, element});
  }
  // The interior and each slab of the border have loops of their own, so that no element needs a test.
  fill(kernel, destination, source, before);
  Operand slab{destination, [&](const Index&) { return padding({}); }};
  Index corner(source.rank(), int64_t{0});
  for (int64_t axis = 0; axis < source.rank(); ++axis) {
    for (const auto& [start, size] :
         {std::pair{Dim(0), before[axis]}, {before[axis] + source.shape[axis], after[axis]}}) {
      corner[axis] = start;
      slab.shape[axis] = size;
      if (!size.is(0)) fill(kernel, destination, slab, corner);
    }
    corner[axis] = before[axis];
    slab.shape[axis] = source.shape[axis];
  }
}

Stored materialise(KernelWriter& kernel, const Operand& source) {
  const Stored copy = kernel.temporary(source);
  fill(kernel, copy, source);
  return copy;
}

const Generator concat_generator{
    "concat", [](const KernelWriter& kernel) { return kernel.group.root().op.as<ops::Concat>() != nullptr; },
    write_concat};

const Generator elementwise_generator{
    "elementwise", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Elementwise; },
    write_elementwise};

}  // namespace ferrule::cpu
