#include <cmath>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "passes/shared_rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

/// The one number that a constant holds throughout.
std::optional<double> number_in(Value x) {
  const Tensor& tensor = x.constant();
  if (!tensor || tensor.size() == 0 || tensor.dtype() == DType::String) return std::nullopt;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return std::nullopt;
  }
  return tensor.at(0).real();
}

/// True of a power of two whose reciprocal the type holds too.
bool has_exact_reciprocal(double c, DType dtype) {
  int exponent = 0;
  return std::abs(std::frexp(c, &exponent)) == 0.5 && std::isfinite(1 / c) &&
         Scalar::of_real(dtype, 1 / c).real() == 1 / c;
}

/// f(x, c), but for broadcasting.
Value with_number(loop::Operation f, Value x, double c) {
  const bool has_signed_zero = is_float(x.dtype());  // Then x + 0 is not x, since -0 + 0 is 0.
  if (f == Operation::Add && c == 0 && (!has_signed_zero || std::signbit(c))) return x;
  if (f == Operation::Sub && c == 0 && !std::signbit(c)) return x;
  if ((f == Operation::Mul || f == Operation::Div || f == Operation::TruncDiv || f == Operation::FloorDiv ||
       f == Operation::Pow) &&
      c == 1)
    return x;
  if (f == Operation::Div && has_exact_reciprocal(c, x.dtype())) return x * (1 / c);
  if (f == Operation::Pow && c == 2) return x * x;
  return {};
}

Value number_operand(Value y) {
  const auto f = match<Elementwise>(y);
  if (!f.is_unconditional() || arity_of(f->function) != 2) return {};
  const bool is_swapped = (f->function == Operation::Add || f->function == Operation::Mul) && !f[1].constant();
  const std::optional<double> c = number_in(f[is_swapped ? 0 : 1]);
  const Value simpler = c ? with_number(f->function, f[is_swapped ? 1 : 0], *c) : Value();
  return simpler ? broadcast(simpler, y.shape()) : Value();
}

/// select(true, a, b) = a, and select(false, a, b) = b
Value known_choice(Value y) {
  const auto f = match<Elementwise>(y);
  if (!f.is_unconditional() || f->function != Operation::Select) return {};
  const std::optional<double> condition = number_in(f[0]);
  return condition ? broadcast(f[*condition != 0 ? 1 : 2], y.shape()) : Value();
}

/// f(broadcast(a), b) = broadcast(f(a, b)), which does less work and shows `a` to the other rules.
Value broadcast_last(Value y) {
  if (!match<Elementwise>(y).is_unconditional() && !match<ops::Cast>(y)) return {};
  const Node& f = *y.producer();
  Values operands = f.inputs;
  for (Value& operand : operands) {
    if (const auto repeated = match<Broadcast>(operand); repeated.is_unconditional()) operand = repeated[0];
  }
  return operands == f.inputs ? Value() : broadcast(y.builder().add(f.op, operands).front(), y.shape());
}

/// A slice of a concatenation that lies within one part is a slice of that part.
Value slice_of_part(Value y) {
  const auto cut = match<Slice>(y);
  const auto whole = match<Concat>(cut[0]);
  if (!whole.is_unconditional() || !cut->steps[whole->axis].is(1)) return {};
  const int64_t axis = whole->axis;
  Shape starts = cut->starts;
  for (const Value part : whole.node->inputs) {
    if (loop::can_prove(starts[axis] >= 0 && starts[axis] + cut->sizes[axis] <= part.dim(axis))) {
      return slice(part, starts, cut->sizes, cut->steps);
    }
    starts[axis] = loop::simplify(starts[axis] - part.dim(axis));
  }
  return {};
}

/// Exporters flatten a batch for Gemm and restore it afterwards, which hides the product from what follows it.
Value unflatten_matmul(Value y) {
  const auto restored = match<Reshape>(y);
  const auto product = match<MatMul>(restored[0]);
  const auto flat = match<Reshape>(product[0]);
  if (!flat.is_unconditional() || !restored.is_unconditional() || !can_absorb(restored[0])) return {};
  const Value x = flat[0];
  if (product[0].rank() != 2 || restored[0].rank() != 2 || x.rank() < 2 || !loop::same(x.dim(-1), product[0].dim(1)))
    return {};
  Shape shape = x.shape();
  shape.back() = restored[0].dim(1);
  const Subscripts letters = Subscripts::parse(product->equation);
  if (!same(shape, y.shape()) || letters.contracted() != letters.lhs.substr(1) || letters.result[0] != letters.lhs[0] ||
      has_letter(letters.rhs, letters.lhs[0])) {
    return {};
  }
  const std::string rows = std::string("ABCDEFGHIJKLMNOPQRSTUVWXYZuvwxyz").substr(0, x.rank() - 1);
  const std::string right = letters.rhs[0] == letters.lhs[1] ? "ab" : "ba";
  y.builder().absorb_origin(*product.node);
  return contract(Subscripts{rows + "a", right, rows + "b"}, x, product[1], product[2]);
}

}  // namespace

Program simplify_algebra(const Program& program) {
  return rewrite(program, first_of({broadcast_last, number_operand, known_choice, slice_of_part, unflatten_matmul,
                                    merge_reshapes, merge_broadcasts}));
}

}  // namespace ferrule::passes
