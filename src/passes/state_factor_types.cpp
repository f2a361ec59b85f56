#include <algorithm>
#include <array>

#include "graph/rewrite.h"
#include "ops/products.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

bool fits_in(Value value, DType dtype) {
  if (holds_all_of(dtype, ops::source_type_of(value))) return true;
  // Small constants have been folded into the wide type.
  const Tensor& elements = value.constant();
  for (int64_t i = 0; elements && i < elements.size(); ++i) {
    if (elements.at(i).cast(dtype).cast(elements.dtype()) != elements.at(i)) return false;
  }
  return static_cast<bool>(elements);
}

/// Most instructions multiply unsigned inputs by signed weights, which settles the type of numbers that fit both.
std::optional<DType> narrowest_integer(Value factor) {
  using enum DType;
  for (const DType dtype : ops::constant_behind(factor) ? std::array{I8, U8, I16} : std::array{U8, I8, I16}) {
    if (fits_in(factor, dtype)) return dtype;
  }
  return std::nullopt;
}

std::optional<ops::FactorTypes> factor_types(const Node& product) {
  const Value lhs = product.inputs[0];
  const Value rhs = product.inputs[1];
  if (lhs.dtype() == DType::I32) {
    const std::optional<DType> left = narrowest_integer(lhs);
    const std::optional<DType> right = narrowest_integer(rhs);
    return left && right ? std::optional(ops::FactorTypes{*left, *right}) : std::nullopt;
  }
  // The instructions for narrow floats flush tiny numbers to zero, so they are used only where they were asked for.
  const std::optional<ops::FactorTypes> asked = ops::FactorTypes::of(product);
  return asked && fits_in(lhs, asked->lhs) && fits_in(rhs, asked->rhs) ? asked : std::nullopt;
}

bool is_misstated(const Node& node) {
  return ops::is_product(node) && factor_types(node) != ops::FactorTypes::of(node);
}

}  // namespace

Program state_factor_types(const Program& program) {
  if (!has_node(program.body(), &is_misstated)) return program;
  return translate(program, [](GraphBuilder& graph, const Node& node, const Values& inputs) {
    return is_misstated(node) ? ops::add_product_like(graph, node, inputs, factor_types(node)) : Values();
  });
}

}  // namespace ferrule::passes
