#include "schedule/cpu/unroll_and_jam.h"

#include <algorithm>
#include <map>

#include "loop/simplify.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Operation;

/// Lays two vectors of one type end to end. Where both come from the same operation, that is done once, twice as wide.
class Jammer {
 public:
  Expr join(const Expr& a, const Expr& b) {
    Expr& known = done_[{a.get(), b.get()}];
    if (!known.defined()) known = join_anew(a, b);
    return known;
  }

 private:
  Expr join_anew(const Expr& a, const Expr& b) {
    const Operation operation = a.operation();
    if (operation == Operation::Splat && loop::same(a, b)) return loop::splat(a.operand(0), 2 * a.lanes());
    const bool is_by_lane = loop::is_lanewise(operation) || operation == Operation::Cast;
    const auto match = [&](const Expr& x, const Expr& y) { return x.type() == y.type() && x.lanes() == a.lanes(); };
    if (!is_by_lane || operation != b.operation() || !std::ranges::equal(a->operands, b->operands, match))
      return lanes_from({a, b}, 0, 2 * a.lanes());
    std::vector<Expr> operands(a->operands.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = join(a.operand(i), b.operand(i));
    return loop::rebuild(a, std::move(operands));
  }

  std::map<std::pair<const loop::ExprNode*, const loop::ExprNode*>, Expr> done_;
};

Expr jammed_values(std::span<const loop::Store> stores) {
  if (stores.size() == 1) return stores[0].value;
  const size_t half = stores.size() / 2;
  return Jammer().join(jammed_values(stores.first(half)), jammed_values(stores.last(half)));
}

}  // namespace

void unroll_and_jam(loop::Builder& code, const Expr& count, int factor, loop::Builder::LoopBody body) {
  const bool divides = loop::simplify(count % factor).is(0);
  code.range("jammed", 0, count, factor, [&](const Expr& first) {
    std::vector<loop::Store> stores;
    for (int i = 0; i < factor; ++i) {
      const Expr iteration = divides || i == 0 ? first + i : code.let("iteration", loop::min(first + i, count - 1));
      for (loop::Stmt& stmt : code.capture([&] { body(iteration); })) {
        const auto* store = std::get_if<loop::Store>(&stmt);
        store != nullptr ? stores.push_back(*store) : code.append(std::move(stmt));
      }
    }
    if (std::ssize(stores) != factor) throw internal_error("each jammed iteration must store one vector");
    const Expr values = code.let("values", jammed_values(stores));
    const int lanes = values.lanes() / factor;
    for (int i = 0; i < factor; ++i) {
      stores[i].value = lanes_from({values}, i * lanes, lanes);
      code.append(std::move(stores[i]));
    }
  });
}

}  // namespace ferrule::cpu
