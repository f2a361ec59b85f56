#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

inline bool has_letter(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

/// One letter for each axis of a contraction's operands and result, as in "abc,cd->abd".
struct Subscripts {
  std::string lhs;
  std::string rhs;
  std::string result;

  /// Throws unless each letter appears in at least two of the three parts, and in none of them twice.
  static Subscripts parse(std::string_view equation);
  /// With the letters renamed in order of appearance, so that equal contractions read alike.
  std::string equation() const;
  /// The letters that are summed over, in the order of `lhs`.
  std::string contracted() const;
  /// The axis of `rhs` that alone gives the result its last, as the features of a layer's weights do.
  std::optional<int64_t> feature_axis() const;
};

/// A sum of products in Einstein's notation, plus an optional bias along the result's last axis. Since the equation
/// gives the order of every axis, any transpose next to a matmul can be folded into it. Nothing broadcasts.
struct MatMul {
  static constexpr std::string_view name = "matmul";
  std::string equation = "ab,bc->ac";
  std::string compute;  ///< See `FactorTypes`.
  static constexpr auto fields = std::tuple{field("equation", &MatMul::equation), field("compute", &MatMul::compute)};

  TensorType infer(Inference& inference, const TensorType& lhs, const TensorType& rhs,
                   const std::optional<TensorType>& bias = {}) const;
  Formula lower(const Index& at, const Operand& lhs, const Operand& rhs, const std::optional<Operand>& bias = {}) const;
};

Value contract(const Subscripts& subscripts, Value lhs, Value rhs, Value bias = {});
inline Value contract(std::string_view equation, Value lhs, Value rhs, Value bias = {}) {
  return contract(Subscripts::parse(equation), lhs, rhs, bias);
}

/// As NumPy's: leading axes broadcast, and a vector counts as one row on the left or one column on the right.
Value matmul(Value lhs, Value rhs);

}  // namespace ferrule::ops
