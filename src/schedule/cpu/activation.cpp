#include "schedule/cpu/activation.h"

#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {

void Activation::apply(loop::Builder& code, const loop::Buffer& run, const loop::Expr& count) const {
  const loop::Buffer items{code.let("items", run.pointer)};
  const auto apply_to = [&](const Lanes& vector) {
    const loop::Expr given = code.let("given", items.load(vector.positions(), vector.mask));
    code.store(items, vector.positions(), vectorise(value, {{{input, given}}, {}, vector}), vector.mask);
  };
  const int width = most_interleaved * lanes;
  const loop::Expr left_over = loop::simplify(count % width);
  const loop::Expr rest = code.let("rest", loop::simplify(count - left_over));
  code.range("at", 0, rest, width, [&](const loop::Expr& first) { apply_to({first, width}); });
  const bool fills_vectors = loop::simplify(count % lanes).is(0);
  code.range("at", 0, left_over, lanes, [&](const loop::Expr& first) {
    apply_to(fills_vectors ? Lanes{rest + first, lanes} : Lanes::before(rest + first, lanes, count));
  });
}

}  // namespace ferrule::cpu
