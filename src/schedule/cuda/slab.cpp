#include "schedule/cuda/slab.h"

namespace ferrule::cuda {

using loop::Expr;

namespace {

/// What lies under the casts and constant factors of `factor`.
Expr unscaled(const Expr& factor) {
  const bool is_scaled = factor.operation() == loop::Operation::Mul && factor.operand(1).constant();
  return is_scaled || factor.operation() == loop::Operation::Cast ? unscaled(factor.operand(0)) : factor;
}

/// `factor`, with `fetched` in place of that part.
Expr rescaled(const Expr& factor, const Expr& fetched) {
  if (loop::same(factor, unscaled(factor))) return fetched;
  std::vector<Expr> operands(factor->operands.begin(), factor->operands.end());
  operands[0] = rescaled(operands[0], fetched);
  return loop::rebuild(factor, std::move(operands));
}

}  // namespace

Slab::Slab(loop::Builder& code, const Lines& lines, const JointAxis& depth, const Tiling& tiling, const Expr& thread)
    : code_(code),
      lines_(lines),
      depth_(depth),
      tiling_(tiling),
      steps_(tiling.slab_depth()),
      lies_along_lines_(is_along_lines(lines.axis, depth, lines.factor)),
      lanes_(Lanes::dividing((lies_along_lines_ ? lines.axis : depth).size())),
      depth_lanes_(lies_along_lines_ ? Lanes() : lanes_) {
  const Lanes line_lanes = lies_along_lines_ ? lanes_ : Lanes();
  const Dim length = line_lanes.vectors_in(lines.axis.size());
  const int64_t count = steps_ * lines.count / lanes_.count();
  const int64_t across = (lies_along_lines_ ? lines.count : steps_) / lanes_.count();
  for (int64_t first = 0; first < count; first += tiling.threads()) {
    const Expr number = (thread + first) % count;
    Expr line = loop::floor_div(number, across);
    Expr step = number % across;
    if (lies_along_lines_) std::swap(line, step);
    // Lines past the end repeat the last, and their results are dropped.
    const Expr source = clamped_position(code, "line", loop::floor_div(lines.first, line_lanes.count()) + line, length);
    Vector vector{.is_own = loop::simplify(thread + first < count),
                  .value = value_at(unscaled(lines.factor), lines.axis.at(line_lanes.position(source))),
                  .step = loop::simplify(step),
                  .offset = offset_of(line_lanes.position(line), depth_lanes_.position(step))};
    for (int i = 0; i < lanes_.count(); ++i) {
      vector.held.push_back(code.local("fetched", loop::constant(vector.value.dtype(), 0)));
    }
    vectors_.push_back(std::move(vector));
  }
}

Expr Slab::offset_of(const Expr& line, const Expr& step) const {
  if (!lies_along_lines_) return loop::simplify(line * Tiling::pitch(steps_) + step);
  return loop::simplify(step * lines_.count + loop::floor_div(step, Lanes::most) * tiling_.skew() + line);
}

std::pair<Expr, Expr> Slab::locate(const Expr& slab, const Vector& vector) const {
  const Expr k = slab * (steps_ / depth_lanes_.count()) + vector.step;
  return {k, loop::simplify(depth_.size() % steps_ == 0 || k < depth_lanes_.vectors_in(depth_.size()))};
}

void Slab::fetch(const Expr& slab) const {
  const Dim length = depth_lanes_.vectors_in(depth_.size());
  for (const Vector& vector : vectors_) {
    const auto [k, is_inside] = locate(slab, vector);
    const Expr source = is_inside.is(1) ? k : clamped_position(code_, "k", k, length);
    const std::vector<Expr> values =
        lanes_.values(code_, loop::substitute(vector.value, depth_.at(depth_lanes_.position(source))));
    for (size_t i = 0; i < values.size(); ++i) code_.assign(vector.held[i], values[i]);
  }
}

void Slab::publish(const Expr& slab, const loop::Buffer& shared, const Expr& start) const {
  for (const Vector& vector : vectors_) {
    // The arithmetic and the zeros past the end come only now, since to touch a value is to wait for its load.
    const Expr is_inside = locate(slab, vector).second;
    std::vector<Expr> values;
    for (const Expr& held : vector.held) {
      values.push_back(loop::select(is_inside, rescaled(lines_.factor, held), loop::constant(shared.dtype, 0)));
    }
    code_.when(vector.is_own, [&] { lanes_.store(code_, shared, start + vector.offset, values); });
  }
}

Expr Slab::line_of(const Expr& place, int64_t i) const {
  return loop::simplify((i / run() * (lines_.count / lines_.per_thread) + place) * run() + i % run());
}

Expr Slab::place_of(const Expr& warp, const Expr& group) const {
  // Two groups read together, and padded lines that are four apart start half the banks apart.
  const Expr in_warp = lies_along_lines_ ? group : group % 2 * 4 + loop::floor_div(group, 2);
  return loop::simplify(warp * loop::warp_groups + in_warp);
}

Factors Slab::read(const loop::Buffer& shared, const Expr& start, const Expr& place, const Expr& step) const {
  const Lanes lanes(lies_along_lines_ ? run() : Lanes::most);
  const Expr lane = lanes.position(int64_t{0});
  const auto load = [&](const Expr& line, const Expr& at) {
    std::vector<Expr> values = lanes.values(code_, shared[start + offset_of(line, at)]);
    // Tensor cores take factors from neighbouring registers, and the assembler would copy a loaded one there for each
    // use. The result of an addition goes there at once.
    if (tiling_.arithmetic != Arithmetic::SplitTf32) return values;
    for (Expr& value : values) value = code_.let("factor", value + 0.0);
    return values;
  };
  Factors factors(Lanes::most);
  if (lies_along_lines_) {
    for (int64_t i = 0; i < Lanes::most; ++i) {
      for (int64_t line = 0; line < lines_.per_thread; line += run()) {
        for (const Expr& factor : load(line_of(place, line) + lane, step + i)) factors[i].push_back(factor);
      }
    }
    return factors;
  }
  for (int64_t line = 0; line < lines_.per_thread; ++line) {
    const std::vector<Expr> of_line = load(line_of(place, line), step + lane);
    for (int64_t i = 0; i < Lanes::most; ++i) factors[i].push_back(of_line[i]);
  }
  return factors;
}

}  // namespace ferrule::cuda
