#include <algorithm>

#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/products.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Longer chains are not worth looking through, and would be followed by recursion.
constexpr int max_chain = 8;

/// Looks through a transpose, and names the axes of its input instead.
Value without_transpose(Value operand, std::string& letters) {
  const auto transposed = match<Transpose>(operand);
  if (!transposed) return operand;
  letters = permuted(letters, inverse_permutation(transposed->permutation));
  operand.builder().absorb_origin(*transposed.node);
  return transposed[0];
}

/// The bias runs along the last axis, and the kernel's vectors run along a last axis that only one operand has.
bool can_end_with(char letter, const Subscripts& letters, bool has_bias) {
  if (letter == letters.result.back()) return true;
  return !has_bias && std::ranges::count(letters.lhs + letters.rhs, letter) == 1;
}

bool is_scalar(Value x) {
  return std::ranges::all_of(x.shape(), [](const Dim& size) { return size.is(1); });
}

/// transpose(x, p) with no transpose, if x comes from a matmul.
Value produce_transposed(Value x, const Axes& p, int chain) {
  if (!can_absorb(x) || chain > max_chain) return {};
  GraphBuilder& graph = x.builder();
  if (const auto product = match<MatMul>(x)) {
    Subscripts letters = Subscripts::parse(product->equation);
    if (!can_end_with(letters.result[p.back()], letters, static_cast<bool>(product[2]))) return {};
    letters.result = permuted(letters.result, p);
    graph.absorb_origin(*product.node);
    return contract(letters, product[0], product[1], product[2]);
  }

  if (!made_by<Elementwise>(x) && !made_by<Cast>(x)) return {};
  const Node& f = *x.producer();
  Values operands = f.inputs;
  const auto tensor = std::ranges::find_if_not(operands, is_scalar);
  if (tensor == operands.end() || tensor->rank() != x.rank() || !std::all_of(tensor + 1, operands.end(), is_scalar)) {
    return {};
  }
  *tensor = produce_transposed(*tensor, p, chain + 1);
  if (!*tensor) return {};
  graph.set_origin(f.origin);
  return graph.add(f.op, operands).front();
}

}  // namespace

Value transposes_before_matmul(Value y) {
  const auto product = match<MatMul>(y);
  if (!match<Transpose>(product[0]) && !match<Transpose>(product[1])) return {};
  Subscripts letters = Subscripts::parse(product->equation);
  const Value lhs = without_transpose(product[0], letters.lhs);
  const Value rhs = without_transpose(product[1], letters.rhs);
  y.builder().absorb_origin(*product.node);
  return contract(letters, lhs, rhs, product[2]);
}

Value transposes_of_both_factors(Value y) {
  const auto product = match<MatMul>(y);
  if (!product || product[2] || !product->compute.empty() || product[0].rank() != y.rank()) return {};
  // A lone matrix is likely to be weights, which stay on the right.
  if (product[1].rank() < 3 || product[1].constant() || y.rank() < 2) return {};
  const Subscripts letters = Subscripts::parse(product->equation);
  const std::string step = letters.contracted();
  const bool are_transposed = step.size() == 1 && letters.rhs.ends_with(step) &&
                              !has_letter(letters.rhs, letters.lhs.back()) &&
                              !has_letter(letters.lhs, letters.result.back());
  const auto size_of = [](Value x) { return loop::estimate(ferrule::product(x.shape())); };
  if (!are_transposed || size_of(product[1]) / 2 < size_of(y)) return {};

  // The result is laid out as `a` is. An attention's output then has the layout of its values.
  std::string layout = letters.lhs;
  std::ranges::replace(layout, step.front(), letters.result.back());
  y.builder().absorb_origin(*product.node);
  return transpose(contract({letters.rhs, letters.lhs, layout}, product[1], product[0]),
                   axes_of(letters.result, layout));
}

Value transpose_after_matmul(Value y) {
  const auto transposed = match<Transpose>(y);
  return transposed && y.rank() > 1 ? produce_transposed(transposed[0], transposed->permutation, 0) : Value();
}

}  // namespace ferrule::passes
