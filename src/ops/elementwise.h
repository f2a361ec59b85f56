#pragma once

#include "graph/match.h"

namespace ferrule::ops {

/// One of the loop IR's lanewise operations, on inputs of one element type that broadcast against each other.
struct Elementwise {
  loop::Operation function = loop::Operation::Add;
  std::string_view name() const { return name_of(function); }
  static constexpr auto fields = std::tuple{};

  TensorType infer(Inference& inference, std::span<const TensorType> inputs) const;
  Formula lower(const Index& at, std::span<const Operand> inputs) const;
};

/// As Scalar::cast.
struct Cast {
  static constexpr std::string_view name = "cast";
  DType to = DType::F32;
  static constexpr auto fields = std::tuple{field("to", &Cast::to)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// The same bits as another type of the same width.
struct Bitcast {
  static constexpr std::string_view name = "bitcast";
  DType to = DType::F32;
  static constexpr auto fields = std::tuple{field("to", &Bitcast::to)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

Value elementwise(loop::Operation function, Values inputs);
/// These return `x` if it has that type.
Value cast(Value x, DType to);
Value bitcast(Value x, DType to);

/// A value, or a number that takes the element type of the value beside it.
struct Term {
  Value value;
  double number = 0;

  Term(Value tensor) : value(tensor) {}
  Term(double literal) : number(literal) {}
};

Value min(Term a, Term b);
Value max(Term a, Term b);
Value pow(Term a, Term b);
/// `high` wins where the bounds cross.
Value clamp(Value x, Term low, Term high);
Value equal(Term a, Term b);
Value not_equal(Term a, Term b);
Value select(Value condition, Term a, Term b);

inline Value abs(Value x) { return elementwise(loop::Operation::Abs, {x}); }
inline Value floor(Value x) { return elementwise(loop::Operation::Floor, {x}); }
inline Value ceil(Value x) { return elementwise(loop::Operation::Ceil, {x}); }
inline Value round(Value x) { return elementwise(loop::Operation::Round, {x}); }
inline Value sqrt(Value x) { return elementwise(loop::Operation::Sqrt, {x}); }
inline Value exp(Value x) { return elementwise(loop::Operation::Exp, {x}); }
inline Value log(Value x) { return elementwise(loop::Operation::Log, {x}); }
inline Value erf(Value x) { return elementwise(loop::Operation::Erf, {x}); }
inline Value tanh(Value x) { return elementwise(loop::Operation::Tanh, {x}); }
inline Value sigmoid(Value x) { return elementwise(loop::Operation::Sigmoid, {x}); }
inline Value sin(Value x) { return elementwise(loop::Operation::Sin, {x}); }
inline Value cos(Value x) { return elementwise(loop::Operation::Cos, {x}); }

// These keep their precision near zero, where the plain formula cancels.
/// log(1 + x)
Value log1p(Value x);
/// exp(x) - 1
Value expm1(Value x);

/// The node that made `value`, if it applies this function.
inline Match<Elementwise> match_function(loop::Operation function, Value value) {
  const auto found = match<Elementwise>(value);
  return found && found->function == function ? found : Match<Elementwise>();
}

}  // namespace ferrule::ops

// Beside Value, where argument lookup finds them. `==` compares handles: see `equal`.
namespace ferrule {

Value operator-(Value x);
Value operator+(ops::Term a, ops::Term b);
Value operator-(ops::Term a, ops::Term b);
Value operator*(ops::Term a, ops::Term b);
/// Truncates on integers.
Value operator/(ops::Term a, ops::Term b);
Value operator<(ops::Term a, ops::Term b);
Value operator<=(ops::Term a, ops::Term b);
Value operator>(ops::Term a, ops::Term b);
Value operator>=(ops::Term a, ops::Term b);
/// Logical on bools, bitwise on integers.
Value operator~(Value x);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);

}  // namespace ferrule
