#include "schedule/cpu/vectorise.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <numeric>
#include <unordered_set>

#include "loop/simplify.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Operation;

bool is_variable(const Expr& expr) { return expr.defined() && expr.operation() == Operation::Variable; }
bool is_zero_or_one(const Expr& stride) { return stride->bounds.min >= 0 && stride->bounds.max <= 1; }

bool has_load(const Expr& expr) {
  bool found = false;
  loop::visit(expr, [&](const Expr& part) { found |= part.operation() == Operation::Load; });
  return found;
}

class Vectoriser {
 public:
  explicit Vectoriser(const Binding& binding) : binding_(binding), lanes_(binding.lanes) {}

  /// What does not vary along the lanes stays scalar. `guard`, if defined, marks the lanes whose value is wanted.
  Expr widen(const Expr& expr, const Expr& guard = {}) {
    if (expr.operation() == Operation::Constant) return expr;
    Expr& known = done_[{expr.get(), guard.get()}];
    if (!known.defined()) known = widen_anew(expr, guard);
    return known;
  }

  Expr to_vector(const Expr& expr) const {
    return expr.lanes() == lanes_.count ? expr : loop::splat(expr, lanes_.count);
  }

  /// The index at the first lane.
  Expr first_index(const Expr& index) const {
    loop::Substitution values = binding_.others;
    if (is_variable(binding_.variable)) values.emplace_back(binding_.variable, lanes_.first);
    return loop::simplify(loop::substitute(index, values));
  }

  std::optional<Expr> stride_of(const Expr& index) const {
    const std::optional<Expr> stride = stride_along(index, binding_.variable);
    return stride ? std::optional(first_index(*stride)) : std::nullopt;
  }

 private:
  Expr widen_anew(const Expr& expr, const Expr& guard) {
    switch (expr.operation()) {
      case Operation::Variable: return value_of(expr);
      case Operation::Load: return widen_load(expr, guard);
      case Operation::IfThenElse: return widen_branch(expr, guard);
      default: {
        std::vector<Expr> operands;
        for (const Expr& operand : expr->operands) operands.push_back(widen(operand, guard));
        return loop::rebuild(expr, std::move(operands));
      }
    }
  }

  Expr value_of(const Expr& variable) const {
    if (loop::same(variable, binding_.variable)) return lanes_.positions();
    for (const auto& [other, value] : binding_.others) {
      if (loop::same(variable, other)) return value;
    }
    return variable;
  }

  Expr widen_branch(const Expr& branch, const Expr& guard) {
    const Expr condition = widen(branch.operand(0), guard);
    if (condition.lanes() == 1) {
      return loop::if_then_else(condition, widen(branch.operand(1), guard), widen(branch.operand(2), guard));
    }
    const auto side = [&](const Expr& taken, const Expr& value) {
      return widen(value, guards_.emplace_back(guard.defined() ? guard && taken : taken));
    };
    return loop::select(condition, side(condition, branch.operand(1)), side(!condition, branch.operand(2)));
  }

  Expr widen_load(const Expr& load, const Expr& guard) {
    const loop::Buffer buffer{load.operand(0), load.dtype()};
    const Expr& index = load.operand(1);
    if (lanes_.count == 1) return buffer[first_index(index)];

    const Expr mask = !guard.defined() ? lanes_.mask : lanes_.mask.defined() ? lanes_.mask && guard : guard;
    const std::optional<Expr> stride = stride_of(index);
    // Under a guard even a load that all lanes share may be out of bounds, and so may the loads inside an index.
    if (!stride || (guard.defined() && has_load(index))) return buffer.load(to_vector(widen(index, guard)), mask);
    const Expr first = first_index(index);
    if (stride->is(0) && !guard.defined()) return buffer[first];
    if (!stride->integer() && is_zero_or_one(*stride) && !guard.defined()) {
      return loop::if_then_else(*stride == 0, to_vector(buffer[first]),
                                buffer.load(loop::ramp(first, 1, lanes_.count), mask));
    }
    return buffer.load(loop::ramp(first, *stride, lanes_.count), mask);
  }

  const Binding& binding_;
  const Lanes& lanes_;
  std::map<std::pair<const loop::ExprNode*, const loop::ExprNode*>, Expr> done_;
  std::deque<Expr> guards_;  // Kept alive, since their addresses are keys, and in place, since callers refer to them.
};

/// Whether `holds` is true of every load and of every variable outside the loads.
bool all_leaves(const Expr& root, FunctionRef<bool(const Expr&)> holds) {
  std::unordered_set<const loop::ExprNode*> seen;
  const auto check = [&](const auto& self, const Expr& expr) -> bool {
    if (!seen.insert(expr.get()).second) return true;
    if (expr.operation() == Operation::Load || is_variable(expr)) return holds(expr);
    return std::ranges::all_of(expr->operands, [&](const Expr& operand) { return self(self, operand); });
  };
  return check(check, root);
}

}  // namespace

Lanes Lanes::before(const Expr& first, int count, const Expr& end) {
  const Expr remaining = loop::simplify(loop::min(end - first, count));
  if (remaining.is(count)) return {first, count};
  // Narrow lanes make the comparison one instruction.
  return {first, count,
          loop::ramp(loop::integer_constant(DType::I32, 0), 1, count) < loop::cast(DType::I32, remaining)};
}

Expr Lanes::positions(const Expr& offset) const { return loop::ramp(loop::simplify(first + offset), 1, count); }

Expr vectorise(const Expr& scalar, const Binding& binding) {
  Vectoriser vectoriser(binding);
  return vectoriser.to_vector(vectoriser.widen(scalar));
}

void store_vector(loop::Builder& code, const Expr& destination, const Binding& binding, const Expr& value) {
  Vectoriser vectoriser(binding);
  const Expr& index = destination.operand(1);
  const std::optional<Expr> stride = vectoriser.stride_of(index);
  const Expr indices = stride ? loop::ramp(vectoriser.first_index(index), *stride, binding.lanes.count)
                              : vectoriser.to_vector(vectoriser.widen(index));
  code.store({destination.operand(0), destination.dtype()}, indices, value, binding.lanes.mask);
}

Expr lanes_from(std::vector<Expr> vectors, int first, int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), first);
  return loop::shuffle(std::move(vectors), std::move(order));
}

void prefetch_loads(loop::Builder& code, const Expr& scalar, int cache_level) {
  loop::visit(scalar, [&](const Expr& part) {
    if (part.operation() != Operation::Load || has_load(part.operand(0)) || has_load(part.operand(1))) return;
    code.prefetch({part.operand(0), part.dtype()}, loop::simplify(part.operand(1)), cache_level);
  });
}

bool is_contiguous_along(const Expr& scalar, const Expr& variable) {
  return all_leaves(scalar, [&](const Expr& leaf) {
    if (is_variable(leaf)) return true;
    const std::optional<Expr> stride = stride_along(leaf.operand(1), variable);
    return stride && is_zero_or_one(*stride);
  });
}

bool can_merge_axes(const Expr& scalar, const Expr& outer, const Expr& inner, const Expr& inner_extent) {
  return all_leaves(scalar, [&](const Expr& leaf) {
    if (is_variable(leaf)) return !loop::same(leaf, outer) && !loop::same(leaf, inner);
    const std::optional<Expr> outer_stride = stride_along(leaf.operand(1), outer);
    const std::optional<Expr> inner_stride = stride_along(leaf.operand(1), inner);
    return outer_stride && inner_stride && !loop::depends_on(*inner_stride, outer) &&
           loop::same(*outer_stride, loop::simplify(*inner_stride * inner_extent));
  });
}

int lanes_along(const Expr& extent, int widest) {
  const int64_t longest = extent->bounds.max;
  if (longest >= widest) return widest;
  return longest < 4 ? 1 : static_cast<int>(std::bit_ceil(static_cast<uint64_t>(longest)));
}

int vectors_to_interleave(int widest, const Expr& value) {
  bool has_chain = false;
  loop::visit(
      value, [&](const Expr& part) { has_chain |= is_transcendental(part.operation()) && part.dtype() == DType::F32; });
  return has_chain && widest == 8 ? most_interleaved : 1;
}

int interleaved_lanes(const Expr& extent, int widest, const Expr& value) {
  const bool is_long = loop::estimate(extent) >= 8 * widest;
  return lanes_along(extent, widest * (is_long ? vectors_to_interleave(widest, value) : 1));
}

void for_each_vector(loop::Builder& code, const Expr& begin, const Expr& end, int lanes,
                     FunctionRef<void(const Lanes&)> body) {
  const Expr left_over = loop::simplify((end - begin) % lanes);
  const Expr whole_end = code.let("whole_end", loop::simplify(end - left_over));
  code.range("column", begin, whole_end, lanes, [&](const Expr& first) { body({first, lanes}); });
  code.when(left_over != 0, [&] { body(Lanes::before(whole_end, lanes, whole_end + left_over)); });
}

}  // namespace ferrule::cpu
