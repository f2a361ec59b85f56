#pragma once

#include "graph/value.h"

namespace ferrule::onnx {

/// ONNX has no atan2, so PyTorch's exporters write the phase of a complex number as
///
///     turn = Atan(imag / real)
///     Where(real < 0, Where(imag > 0, turn + pi, turn - pi), turn)
///
/// That gives -pi for a negative real number and NaN for zero, where the model was trained on pi and 0. A spectrum
/// has such numbers in every frame.
///
/// Takes the inputs of a Where. Returns atan2(imag, real) if they spell that for the result of a DFT or STFT, and
/// otherwise a false value.
Value phase_of_spectrum(Value condition, Value if_true, Value if_false);

}  // namespace ferrule::onnx
