#include "base/float_format.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// The bits that the magnitude of an integer or bool takes.
int digits_of(DType dtype) { return dtype == DType::Bool ? 1 : bits_of(dtype) - (is_signed(dtype) ? 1 : 0); }

double smallest_positive(const FloatFormat& format) { return format.decode(format.is_exponent_only() ? 0 : 1); }

/// Whether every value of `from` is also one of `to`.
bool fits_in(DType from, DType to) {
  if (from == to) return true;
  if (!is_float(to)) return !is_float(from) && digits_of(from) <= digits_of(to) && (is_signed(to) || !is_signed(from));

  // The other formats lack infinity, a negative zero or zero itself.
  const FloatFormat wide = format_of(to);
  if (wide.specials != FloatFormat::Specials::Ieee) return false;
  if (!is_float(from)) return digits_of(from) <= wide.mantissa_bits + 1;
  const FloatFormat narrow = format_of(from);
  return narrow.mantissa_bits <= wide.mantissa_bits && narrow.largest() <= wide.largest() &&
         smallest_positive(narrow) >= smallest_positive(wide);
}

/// cast(cast(x, middle), to) = cast(x, to)
Value merge_casts(Value y) {
  const auto outer = match<Cast>(y);
  const auto inner = match<Cast>(outer[0]);
  if (!inner) return {};
  const DType from = inner[0].dtype();
  if (!fits_in(from, inner->to)) return {};
  // An integer that is out of range wraps, but saturates if it has been a float on the way.
  if (!is_float(from) && is_float(inner->to) && is_integer(outer->to) && !fits_in(from, outer->to)) return {};
  return cast(inner[0], outer->to);
}

}  // namespace

Program collapse_casts(const Program& program) { return rewrite(program, first_of({merge_casts})); }

}  // namespace ferrule::passes
