#include "schedule/cpu/loop_nest.h"

#include "loop/simplify.h"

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

}  // namespace ferrule::cpu
