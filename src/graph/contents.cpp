#include "graph/contents.h"

#include <algorithm>

#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {
namespace {

using loop::Expr;

// Pads need two integers for each axis. Floats are followed only for the scales that exporters compute from sizes.
constexpr int64_t max_integers = 2 * max_rank;
constexpr int64_t max_floats = 8;
// Past this an expression is arithmetic for a kernel, not a size.
constexpr uint32_t max_weight = 400;

Operand operand_of(Value value) {
  return {value.type(), [value](const Index& index) -> Expr {
            const std::vector<Dim>& contents = *value.contents();
            // Padding and concatenation also spell out the sides that they do not take.
            if (contents.empty()) return Scalar::from_bits(value.dtype(), 0);
            return choose(flatten(index, value.shape()), contents);
          }};
}

/// Combines `total` with the terms of a reduction. Returns nothing if they are not a small, known number.
Expr unroll(const Formula& formula, std::span<const ReductionAxis> axes, const Expr& term, Expr total) {
  if (axes.empty()) return loop::apply(formula.combine, {total, term});
  const auto begin = loop::simplify(axes.front().begin).integer();
  const auto end = loop::simplify(axes.front().end).integer();
  if (!begin || !end) return {};
  for (int64_t k = *begin; k < *end && total.defined(); ++k) {
    const Expr point = loop::substitute(term, {{axes.front().variable, loop::simplify(k)}});
    total = unroll(formula, axes.subspan(1), point, total);
  }
  return total;
}

std::optional<std::vector<Dim>> evaluate(const Op& op, std::span<const Value> inputs, const TensorType& type) {
  if (op.form() != OpForm::Formula) return std::nullopt;
  if (!std::ranges::all_of(inputs, [](Value input) { return input.contents().has_value(); })) return std::nullopt;
  std::vector<Operand> operands;
  for (const Value input : inputs) operands.push_back(operand_of(input));

  std::vector<Dim> contents(*product(type.shape).integer());
  for (int64_t i = 0; i < std::ssize(contents); ++i) {
    const Formula formula = op.lower(unflatten(i, type.shape), operands);
    const Expr element =
        formula.is_reduction() ? unroll(formula, formula.axes, formula.term, formula.initial) : formula.term;
    if (!element.defined() || element->weight > max_weight) return std::nullopt;
    contents[i] = loop::simplify(loop::cast(type.dtype, element));
  }
  return contents;
}

Tensor tensor_of(const TensorType& type, const std::vector<Dim>& contents) {
  if (!std::ranges::all_of(contents, [](const Dim& element) { return element.constant().has_value(); })) return {};
  Tensor tensor = Tensor::allocate(type.dtype, *fixed_sizes(type.shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, *contents[i].constant());
  return tensor;
}

}  // namespace

std::vector<Dim> elements_of(const Tensor& tensor) {
  std::vector<Dim> elements;
  for (int64_t i = 0; i < tensor.size(); ++i) elements.emplace_back(tensor.at(i));
  return elements;
}

bool can_track_contents(const TensorType& type) {
  if (is_address(type.dtype) || !fixed_sizes(type.shape)) return false;
  return *product(type.shape).integer() <= (is_float(type.dtype) ? max_floats : max_integers);
}

void derive_contents(const Op& op, const Inference& inference, ValueData& result) {
  result.constant = inference.constant;
  if (!can_track_contents(result.type)) return;
  if (result.constant) {
    result.contents = elements_of(result.constant);
    return;
  }
  result.contents = inference.contents ? inference.contents : evaluate(op, inference.inputs, result.type);
  if (result.contents) result.constant = tensor_of(result.type, *result.contents);
}

}  // namespace ferrule
