#pragma once

#include "graph/builder.h"

/// Discrete Fourier transforms of float64 [batch..., length, 2], whose last axis holds real and imaginary parts.
namespace ferrule::idioms {

/// Cuts an axis short, or pads it with zeros.
Value with_size(Value x, int64_t axis, const Dim& size);
/// Calls a function of the library that takes a list of matrices, and gives a tensor of the shape `item` for each.
Value for_each_matrix(const char* function, Value x, const Shape& item);

Value fft(Value x, bool is_one_sided = false);
/// The inverses divide by the length.
Value inverse_fft(Value x);
/// From one side of a spectrum. The last axis of the result has the real part alone.
Value inverse_real_fft(Value half, const Dim& length);

}  // namespace ferrule::idioms
