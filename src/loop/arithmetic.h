#pragma once

#include "loop/expr.h"

/// Builders for expressions. They fold constants and what cannot change a result (x + 0 on integers, arithmetic on
/// ramps, comparisons that bounds decide), and they apply the typing rules:
/// - A literal takes the other operand's element type, and one that does not fit is an error. A float literal against
///   an integer promotes the integer to float32.
/// - Mixed types promote alike in arithmetic and comparisons: float over integer, wider over narrower, float16 with
///   bfloat16 to float32.
/// - A scalar is broadcast against a vector. Unequal lane counts are an error.
/// - `/` is for floats only; integers use `floor_div`, and `%` floors.
namespace ferrule::loop {

/// Any lanewise operation.
Expr apply(Operation operation, std::vector<Expr> operands);
/// The node `original` with other operands, folded again.
Expr rebuild(const Expr& original, std::vector<Expr> operands);

/// A constant in every lane of `type`.
Expr constant(Type type, double value);
Expr integer_constant(Type type, int64_t value);
/// The lanes stay as they are.
Expr cast(DType dtype, const Expr& x);
Expr bitcast(DType dtype, const Expr& x);
/// A scalar as the int64 that services take and give, and back. A float goes as the bits of a float64.
Expr to_word(const Expr& x);
Expr from_word(DType dtype, const Expr& word);

Expr operator-(const Expr& x);
Expr operator!(const Expr& x);
Expr operator~(const Expr& x);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
/// On bools. Both sides are evaluated.
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);

Expr floor_div(const Expr& a, const Expr& b);
/// For a positive divisor.
Expr ceil_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr clamp(const Expr& x, const Expr& low, const Expr& high);
Expr abs(const Expr& x);
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c);
Expr select(const Expr& condition, const Expr& a, const Expr& b);
Expr if_then_else(const Expr& condition, const Expr& a, const Expr& b);

/// With one lane these give the scalar.
Expr ramp(const Expr& base, const Expr& stride, int lanes);
Expr splat(const Expr& x, int lanes);
Expr shuffle(std::vector<Expr> vectors, std::vector<int> lane_order);
/// For a table of 32-bit elements, whose number is a power of two.
Expr permute(const Expr& table, const Expr& index);
/// `operation` is SumLanes, MinLanes or MaxLanes; the lane count is a power of two.
Expr combine_lanes(Operation operation, const Expr& vector);

/// Typed memory.
struct Buffer {
  Expr pointer;
  DType dtype = DType::F32;

  /// A vector index loads a vector: one instruction if it is a ramp of stride 1.
  Expr load(const Expr& index, const Expr& mask = {}) const;
  Expr operator[](const Expr& index) const { return load(index); }
  /// The buffer that starts `elements` further on.
  Buffer advanced(const Expr& elements) const;
};

}  // namespace ferrule::loop
