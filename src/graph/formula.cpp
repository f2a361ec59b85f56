#include "graph/formula.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/float_format.h"

namespace ferrule {

using loop::Expr;
using loop::Operation;

Formula::Formula(Operation combine, std::vector<ReductionAxis> axes, Expr term)
    : term(std::move(term)),
      initial(identity_element(combine, this->term.dtype())),
      combine(combine),
      axes(std::move(axes)) {}

Expr identity_element(Operation combine, DType dtype) {
  if (combine == Operation::Add) return Scalar::of_integer(dtype, 0);
  if (combine == Operation::Mul) return Scalar::of_integer(dtype, 1);
  if (combine != Operation::Min && combine != Operation::Max) {
    throw model_error("a reduction combines with add, mul, min or max, not {}", name_of(combine));
  }
  if (dtype == DType::Bool) return Scalar::of_integer(dtype, combine == Operation::Min);
  // A cast to an integer saturates, so infinity gives the end of its range.
  double bound = std::numeric_limits<double>::infinity();
  if (is_float(dtype) && format_of(dtype).specials != FloatFormat::Specials::Ieee) bound = format_of(dtype).largest();
  return Scalar::of_real(dtype, combine == Operation::Min ? bound : -bound);
}

Expr choose(const Expr& position, std::span<const Expr> choices) {
  const int64_t last = std::ssize(choices) - 1;
  if (const auto known = position.integer()) return choices[std::clamp<int64_t>(*known, 0, last)];
  Expr chosen = choices[last];
  for (int64_t i = last - 1; i >= 0; --i) chosen = loop::select(position == i, choices[i], chosen);
  return chosen;
}

}  // namespace ferrule
