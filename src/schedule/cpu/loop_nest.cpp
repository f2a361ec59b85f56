#include "schedule/cpu/loop_nest.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {

using loop::Expr;

LoopNest::LoopNest(const Stored& destination, const Operand& source, const Index& corner) {
  const Index at = index_variables(source.shape);
  Index in_destination = at;
  for (size_t axis = 0; axis < corner.size(); ++axis) in_destination[axis] = at[axis] + corner[axis];
  value = source(at);
  place = destination(in_destination);

  for (size_t axis = at.size(); axis-- > 0;) {
    if (source.shape[axis].is(1)) continue;
    const auto merges = [&](const Expr& expr) { return can_merge_axes(expr, at[axis], variables[0], extents[0]); };
    if (!variables.empty() && merges(place) && merges(value)) {
      extents[0] = loop::simplify(extents[0] * source.shape[axis]);
      merged_away_.emplace_back(at[axis], int64_t{0});
    } else {
      variables.insert(variables.begin(), at[axis]);
      extents.insert(extents.begin(), source.shape[axis]);
    }
  }
  if (variables.empty()) {
    variables.emplace_back();
    extents.emplace_back(int64_t{1});
  }
}

loop::Substitution LoopNest::bind(std::span<const Expr> positions) const {
  loop::Substitution values = merged_away_;
  for (size_t i = 0; i < positions.size(); ++i) values.emplace_back(variables[i], positions[i]);
  return values;
}

void spread_vectors(KernelWriter& kernel, const LoopNest& nest, FunctionRef<void(const Binding&)> body) {
  const Dim& length = nest.extents.back();
  const int lanes = interleaved_lanes(length, kernel.lanes(), nest.value);
  const int64_t cycles = cycles_of(nest.value) + (is_contiguous_along(nest.value, nest.variables.back()) ? 0 : lanes);
  // A long row is cut into pieces, so that even a single one is shared among the threads.
  const int64_t piece = lanes * std::max<int64_t>(task_cycles / cycles, 1);
  constexpr int64_t few_rows = 8;
  const bool has_few_rows = product(std::span(nest.extents).first(nest.extents.size() - 1))->bounds.max <= few_rows;
  const bool is_cut = loop::estimate(length) > 2 * piece || (has_few_rows && !length.integer());
  const Dim pieces = loop::simplify(is_cut ? loop::ceil_div(length, piece) : Expr(1));
  Shape tasks = nest.extents;
  tasks.back() = pieces;

  spread(kernel, tasks, (is_cut ? piece : loop::estimate(length)) * cycles / lanes, [&](const Index& task) {
    Binding binding{nest.bind(std::span(task).first(task.size() - 1)), nest.variables.back()};
    const auto write_vector = [&](const Lanes& vector) {
      binding.lanes = vector;
      body(binding);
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

}  // namespace ferrule::cpu
