#include "importers/common/fourier.h"

#include "importers/common/idioms.h"
#include "ops/library.h"
#include "ops/nn/common.h"

namespace ferrule::idioms {

Value with_size(Value x, int64_t axis, const Dim& size) {
  const Shape nothing(x.rank(), int64_t{0});
  Shape after = nothing;
  after[normalise_axis(axis, x.rank())] = size - x.dim(axis);
  return ops::pad(x, nothing, after, ops::scalar_like(x, 0));
}

Value for_each_matrix(const char* function, Value x, const Shape& item) {
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const Value list = ops::reshape(x, {product(batch), x.dim(-2), x.dim(-1)});
  const TensorType result{DType::F64, ops::joined({{product(batch)}, item})};
  return ops::reshape(ops::call_library(x.builder(), function, {list}, {}, result), ops::joined({batch, item}));
}

Value fft(Value x, bool is_one_sided) {
  const Value spectrum = for_each_matrix("library.fft", x, {x.dim(-2), x.dim(-1)});
  return is_one_sided ? with_size(spectrum, -2, loop::floor_div(x.dim(-2), 2) + 1) : spectrum;
}

// Swapping the real and imaginary parts, before and after, turns the transform into its inverse.
Value inverse_fft(Value x) { return flipped(fft(flipped(x, -1)), -1) / ops::size_like(x, x.dim(-2)); }

// A frequency whose mirror image is missing counts twice.
Value inverse_real_fft(Value half, const Dim& length) {
  GraphBuilder& graph = half.builder();
  const Dim count = loop::floor_div(length, 2) + 1;
  const Value frequency = ops::unsqueeze(ops::iota(graph, count), {1});
  const Value has_mirror = (frequency > 0.0) & (frequency * 2.0 < ops::size_value(graph, length));
  half = with_size(half, -2, count);
  return with_size(inverse_fft(with_size(ops::select(has_mirror, half * 2.0, half), -2, length)), -1, 1);
}

}  // namespace ferrule::idioms
