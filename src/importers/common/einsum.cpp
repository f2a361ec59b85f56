#include <algorithm>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::idioms {
namespace {

/// In the order of an implicit result.
constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::string_view ellipsis = "...";

/// A tensor with one letter for each axis.
struct Factor {
  Value value;
  std::string letters;

  int64_t axis_of(char letter) const { return static_cast<int64_t>(letters.find(letter)); }
};

struct Equation {
  std::vector<Factor> factors;
  std::string result;
};

/// With the ellipsis, if there is one, replaced by `letters`.
std::string spelled_out(std::string term, std::string_view letters) {
  if (const size_t at = term.find(ellipsis); at != std::string::npos) term.replace(at, ellipsis.size(), letters);
  if (term.find_first_not_of(alphabet) != std::string::npos) throw model_error("\"{}\" is not a valid term", term);
  return term;
}

Equation parse(std::string text, const Values& operands) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
    throw model_error("the equation \"{}\" does not have {} operands", text, operands.size());
  }
  // The axes under an ellipsis get letters that the equation leaves free, aligned at the end as in broadcasting.
  std::string spare(alphabet);
  std::erase_if(spare, [&](char letter) { return ops::has_letter(text, letter); });
  int64_t widest = 0;

  Equation equation;
  size_t start = 0;
  for (const Value operand : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const int64_t hidden =
        std::clamp<int64_t>(operand.rank() - std::ssize(spelled_out(term, "")), 0, std::ssize(spare));
    const std::string letters = spelled_out(term, spare.substr(spare.size() - hidden));
    if (std::ssize(letters) != operand.rank()) {
      throw model_error("the term \"{}\" does not fit the shape {}", term, to_string(operand.shape()));
    }
    widest = std::max(widest, hidden);
    equation.factors.push_back({operand, letters});
  }

  std::string result = arrow == std::string::npos ? std::string(ellipsis) : text.substr(arrow + 2);
  for (const char letter : alphabet) {
    if (arrow == std::string::npos && std::ranges::count(terms, letter) == 1) result += letter;
    if (ops::has_letter(result, letter) &&
        (!ops::has_letter(terms, letter) || std::ranges::count(result, letter) > 1)) {
      throw model_error("in \"{}\", the result's {} must come once, from an operand", text, letter);
    }
  }
  equation.result = spelled_out(result, spare.substr(spare.size() - widest));
  return equation;
}

Value in_order(const Factor& factor, std::string_view letters) {
  Axes permutation;
  for (const char letter : letters) permutation.push_back(factor.axis_of(letter));
  return ops::transpose(factor.value, std::move(permutation));
}

/// Takes the diagonal wherever a letter is repeated.
Factor without_repeats(Factor factor) {
  for (int64_t second = 1; second < std::ssize(factor.letters); ++second) {
    const char letter = factor.letters[second];
    const int64_t first = factor.axis_of(letter);
    if (first == second) continue;
    Value square = ops::move_axis(ops::move_axis(factor.value, second, -1), first, -1);
    const Dim side = square.dim(-1);
    square = ops::with_shape(square, ops::joined({sizes_between(square, 0, square.rank() - 2), {side, side}}),
                             "an operand with a repeated letter");
    factor.letters.erase(second, 1).erase(first, 1) += letter;
    return without_repeats(
        {ops::slice_axis(ops::merge_trailing_axes(square, -2), -1, 0, side, side + 1), factor.letters});
  }
  return factor;
}

Factor summed_down_to(Factor factor, std::string_view kept) {
  Axes axes = all_axes(factor.value.rank());
  std::erase_if(axes, [&](int64_t axis) { return ops::has_letter(kept, factor.letters[axis]); });
  std::erase_if(factor.letters, [&](char letter) { return !ops::has_letter(kept, letter); });
  return {ops::squeeze(ops::reduce_sum(factor.value, axes), axes), factor.letters};
}

Value broadcast_against(const Factor& factor, const Factor& other) {
  Shape shape = factor.value.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!ops::has_letter(other.letters, factor.letters[axis])) continue;
    shape[axis] = ops::broadcast_shape({shape[axis]}, {other.value.dim(other.axis_of(factor.letters[axis]))}).front();
  }
  return ops::broadcast(factor.value, std::move(shape));
}

/// The product has those of the two factors' letters that are `needed`, in that order.
Factor multiply(Factor a, Factor b, const std::string& needed) {
  a = summed_down_to(a, b.letters + needed);
  b = summed_down_to(b, a.letters + needed);
  std::string letters;
  for (const char letter : needed) {
    if (ops::has_letter(a.letters + b.letters, letter) && !ops::has_letter(letters, letter)) letters += letter;
  }
  const Value lhs = broadcast_against(a, b);
  return {ops::contract({a.letters, b.letters, letters}, lhs, broadcast_against(b, a)), letters};
}

}  // namespace

Value einsum(const std::string& equation, const Values& operands) {
  auto [factors, result] = parse(equation, operands);
  for (Factor& factor : factors) factor = without_repeats(factor);
  Factor total = factors.front();
  for (size_t next = 1; next < factors.size(); ++next) {
    std::string needed = result;
    for (const Factor& later : std::span(factors).subspan(next + 1)) needed += later.letters;
    total = multiply(total, factors[next], needed);
  }
  return in_order(summed_down_to(total, result), result);
}

}  // namespace ferrule::idioms
