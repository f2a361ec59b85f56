#include "codegen/llvm/expressions.h"

#include <algorithm>
#include <utility>

namespace ferrule::codegen {
namespace {

using enum loop::Operation;
using loop::Expr;

/// Past this, an expression with much sharing could take very long to take apart.
constexpr uint32_t max_weight = 256;

/// A number of bytes, as multiples of int64 expressions and a constant. It wraps, as addresses do.
struct Sum {
  struct Term {
    Expr factor;
    uint64_t coefficient;
    int depth = 0;
  };
  std::vector<Term> terms;
  uint64_t constant = 0;

  void add(const Expr& x, uint64_t scale) {
    const loop::Operation operation = x->weight <= max_weight ? x.operation() : Variable;
    if (const auto value = x.integer()) {
      constant += *value * scale;
    } else if (operation == Add || operation == Sub) {
      add(x.operand(0), scale);
      add(x.operand(1), operation == Add ? scale : -scale);
    } else if (operation == Mul && x.operand(1).integer()) {
      add(x.operand(0), scale * *x.operand(1).integer());
    } else if (operation == Mul && x.operand(0).integer()) {
      add(x.operand(1), scale * *x.operand(0).integer());
    } else {
      const auto like = std::ranges::find_if(terms, [&](const Term& term) { return same(term.factor, x); });
      (like == terms.end() ? terms.emplace_back(Term{x, 0}) : *like).coefficient += scale;
    }
  }
};

// The folding builders would only spend time here.
Expr int64(uint64_t value) { return Scalar::from_bits(DType::I64, value); }
Expr combine(loop::Operation operation, const Expr& a, const Expr& b) { return make_node(operation, a.type(), {a, b}); }

}  // namespace

Expr address_by_depth(const Expr& pointer, const Expr& index, int element_bytes,
                      FunctionRef<int(const Expr&)> depth_of) {
  Sum sum;
  sum.add(index, element_bytes);
  Expr address = pointer;
  for (; address.operation() == Offset; address = Expr(address.operand(0))) sum.add(address.operand(1), 1);

  for (Sum::Term& term : sum.terms) term.depth = depth_of(term.factor);
  std::ranges::sort(sum.terms, [](const Sum::Term& a, const Sum::Term& b) {
    return a.depth != b.depth ? a.depth < b.depth : compare(a.factor, b.factor) < 0;
  });

  const int pointer_depth = depth_of(address);
  Expr bytes;
  for (auto term = sum.terms.begin(); term != sum.terms.end(); ++term) {
    const Expr product = term->coefficient == 1 ? term->factor : combine(Mul, term->factor, int64(term->coefficient));
    bytes = bytes.defined() ? combine(Add, bytes, product) : product;
    if (term + 1 == sum.terms.end() || term[1].depth > std::max(term->depth, pointer_depth)) {
      address = combine(Offset, address, std::exchange(bytes, {}));
    }
  }
  return sum.constant == 0 ? address : combine(Offset, address, int64(sum.constant));
}

}  // namespace ferrule::codegen
