#include "importers/onnx/operators/phase.h"

#include <numbers>
#include <unordered_set>

#include "graph/match.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/require.h"
#include "ops/sources.h"

namespace ferrule::onnx {
namespace {

using namespace ops;
using loop::Operation;

constexpr double pi = std::numbers::pi;

/// Whether the value is this number, as nearly as its type or float32 can hold it.
bool is_number(Value value, double number) {
  if (!value || !value.constant() || value.constant().size() != 1) return false;
  return value.constant().at(0).cast(DType::F32).real() ==
         Scalar::of_real(value.dtype(), number).cast(DType::F32).real();
}

template <typename... Definitions>
bool is_made_by_any(Value value) {
  return (made_by<Definitions>(value) || ...);
}

/// Whether the elements come from a Fourier transform, however they have been picked, rearranged or combined.
bool is_from_spectrum(Value value) {
  std::unordered_set<int> seen;
  for (Values pending = {value}; !pending.empty();) {
    value = pending.back();
    pending.pop_back();
    if (const auto call = match<LibraryCall>(value); call && call->function == "library.fft") return true;
    const bool passes_on =
        is_made_by_any<Broadcast, Cast, Concat, Elementwise, Gather, Identity, Pad, Require, Reshape, Slice, Transpose>(
            value);
    if (!passes_on || !seen.insert(value.id()).second) continue;
    pending.insert(pending.end(), value.producer()->inputs.begin(), value.producer()->inputs.end());
  }
  return false;
}

Value atan2(Value y, Value x) {
  const Value turn = select(equal(y, 0) & equal(x, 0), 0, elementwise(Operation::Atan, {y / abs(x)}));
  return select(x < 0, select(y < 0, scalar_like(y, -pi), pi) - turn, turn);
}

}  // namespace

Value phase_of_spectrum(Value condition, Value if_true, Value if_false) {
  const auto slope = match_function(Operation::Div, match_function(Operation::Atan, if_false)[0]);
  if (!slope) return {};
  const Value imaginary = slope[0];
  const Value real = slope[1];
  const auto is_left = match_function(Operation::Less, condition);
  const auto left = match_function(Operation::Select, if_true);
  const auto is_above = match_function(Operation::Less, left[0]);
  const auto is_half_turn = [&](Operation function, Value value) {
    const auto turned = match_function(function, value);
    const bool is_swapped = function == Operation::Add && turned[1] == if_false;
    return turned[is_swapped ? 1 : 0] == if_false && is_number(turned[is_swapped ? 0 : 1], pi);
  };
  const bool is_phase = is_left[0] == real && is_number(is_left[1], 0) && is_number(is_above[0], 0) &&
                        is_above[1] == imaginary && is_half_turn(Operation::Add, left[1]) &&
                        is_half_turn(Operation::Sub, left[2]) && same(if_true.type(), if_false.type()) &&
                        condition.rank() <= if_false.rank();
  return is_phase && is_from_spectrum(imaginary) && is_from_spectrum(real) ? atan2(imaginary, real) : Value();
}

}  // namespace ferrule::onnx
