#include "schedule/cuda/sums.h"

#include <algorithm>

#include "loop/gpu.h"
#include "loop/simplify.h"
#include "schedule/kernel/indices.h"

namespace ferrule::cuda {

using loop::Expr;
using loop::Operation;

namespace {

/// Float32 sums of up to this many blocks are within 5e-6 of the sum of their magnitudes. Longer ones are in float64.
constexpr int64_t most_narrow_blocks = 64;

Expr combined(Operation combine, const Expr& total, const Expr& term) {
  const bool can_fuse = combine == Operation::Add && term.operation() == Operation::Mul && is_float(term.dtype());
  return can_fuse ? loop::multiply_add(term.operand(0), term.operand(1), total) : loop::apply(combine, {total, term});
}

/// One thread's share of the terms: those at `first` and then every `stride`, which is more than `first`.
std::vector<Expr> reduce_share(loop::Builder& code, Operation combine, const Lanes& lanes, const Dim& count,
                               const Expr& first, int64_t stride, TermAt term_at) {
  const Expr k = loop::index_variable("k", count);
  const Expr term = term_at(k);
  const DType dtype = term.dtype();
  const Dim turns = loop::simplify(loop::ceil_div(count, stride));
  const int64_t block_size = block_size_for(turns);
  const Dim blocks = loop::simplify(loop::ceil_div(turns, block_size));
  const bool is_long = combine == Operation::Add && dtype == DType::F32 && blocks->bounds.max > most_narrow_blocks;

  const auto new_totals = [&](DType type) {
    std::vector<Expr> totals(lanes.count());
    for (Expr& total : totals) total = code.local("total", identity_element(combine, type));
    return totals;
  };
  std::vector<Expr> totals = new_totals(is_long ? DType::F64 : dtype);
  code.repeat("block", blocks, [&](const Expr& block) {
    const std::vector<Expr> of_block = blocks.is(1) ? totals : new_totals(dtype);
    code.repeat("turn", block_size, [&](const Expr& turn) {
      // A turn past the end reads the last term again and drops it, which takes no branch.
      const Expr position = (block * block_size + turn) * stride + first;
      const Expr is_inside = loop::simplify(count % (block_size * stride) == 0 || position < count);
      const Expr source = is_inside.is(1) ? position : clamped_position(code, "k", position, count);
      const std::vector<Expr> terms = lanes.values(code, loop::substitute(term, {{k, source}}));
      for (size_t i = 0; i < terms.size(); ++i) {
        code.assign(of_block[i], loop::select(is_inside, combined(combine, of_block[i], terms[i]), of_block[i]));
      }
    });
    for (size_t i = 0; i < totals.size() && !blocks.is(1); ++i) {
      code.assign(totals[i], loop::apply(combine, {totals[i], loop::cast(totals[i].dtype(), of_block[i])}));
    }
  });
  for (Expr& total : totals) total = loop::cast(dtype, total);
  return totals;
}

}  // namespace

std::vector<Expr> new_sums(loop::Builder& code, DType dtype, int64_t count) {
  std::vector<Expr> sums(count);
  for (Expr& sum : sums) sum = code.local("sum", loop::constant(dtype, 0));
  return sums;
}

int64_t block_size_for(const Dim& turns) {
  constexpr int64_t usual = 8;
  constexpr int64_t least = 5;
  if (!turns.integer()) return std::clamp(loop::estimate(turns), least_dynamic_turns, usual);
  if (*turns.integer() <= loop::most_unrolled_trips) return std::max<int64_t>(*turns.integer(), 1);
  // A window's rows make the best blocks.
  for (int64_t size = usual + 3; size >= least; --size) {
    if (*turns.integer() % size == 0) return size;
  }
  return usual;
}

void JointAxis::add(const Expr& variable, const Dim& extent) {
  variables.push_back(variable);
  extents.push_back(extent);
}

Dim JointAxis::size() const { return loop::simplify(product(extents)); }

loop::Substitution JointAxis::at(const Expr& position) const {
  const Index positions = unflatten(position, extents);
  loop::Substitution values;
  for (size_t i = 0; i < variables.size(); ++i) values.emplace_back(variables[i], positions[i]);
  return values;
}

bool JointAxis::is_read_along(const Expr& scalar) const {
  for (size_t i = variables.size(); i-- > 0;) {
    if (!extents[i].is(1)) return reads_along(scalar, variables[i]);
  }
  return false;
}

JointReduction::JointReduction(const Formula& formula) : term(formula.term) {
  Expr is_inside = true;
  for (const ReductionAxis& reduced : formula.axes) {
    axis.add(reduced.variable, reduced.extent());
    is_inside = is_inside && reduced.variable >= reduced.begin && reduced.variable < reduced.end;
  }
  term = loop::if_then_else(loop::simplify(is_inside), term, identity_element(formula.combine, term.dtype()));
}

std::vector<Expr> reduce(loop::Builder& code, Operation combine, const Lanes& lanes, const Dim& count, TermAt term_at) {
  return reduce_share(code, combine, lanes, count, int64_t{0}, 1, term_at);
}

std::vector<Expr> reduce(loop::Builder& code, Operation combine, const Lanes& lanes, const Dim& count, const Team& team,
                         TermAt term_at) {
  return team.combine(combine, reduce_share(code, combine, lanes, count, team.member(), team.size(), term_at));
}

Expr reduce_along(loop::Builder& code, Operation combine, const Dim& count, const Team& team, TermAt term_at) {
  const Lanes lanes = Lanes::dividing(count);
  const auto in_vector = [&](const Expr& vector) { return term_at(lanes.position(vector)); };
  const std::vector<Expr> shares =
      reduce_share(code, combine, lanes, lanes.vectors_in(count), team.member(), team.size(), in_vector);
  Expr own = shares[0];
  for (const Expr& share : std::span(shares).subspan(1)) own = loop::apply(combine, {own, share});
  return team.combine(combine, {own})[0];
}

std::vector<Expr> epilogue(KernelWriter& kernel, const Lanes& lanes, const Index& at, std::span<const Expr> totals) {
  const Node& anchor = *kernel.stage.anchor;
  const Formula formula = kernel.formula(anchor, at);
  const Expr total = loop::variable("total", totals[0].dtype());
  const bool starts_plain = loop::same(formula.initial, identity_element(formula.combine, total.dtype()));
  const Expr reduced = starts_plain ? total : loop::apply(formula.combine, {total, formula.initial});
  kernel.define(anchor.output(), [&, reduced](const Index&) { return loop::cast(anchor.output().dtype(), reduced); });
  std::vector<Expr> values = lanes.values(kernel.code, kernel.operand(kernel.stage.root().output())(at));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = kernel.code.let("result", loop::substitute(values[i], {{total, totals[i]}}));
  }
  return values;
}

void store_result(KernelWriter& kernel, const Lanes& lanes, const Index& at, std::span<const Expr> values) {
  lanes.store(kernel.code, kernel.result.buffer(), kernel.result.offset(at), values);
}

}  // namespace ferrule::cuda
