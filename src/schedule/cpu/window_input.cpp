#include "schedule/cpu/window_input.h"

#include "schedule/cpu/elementwise.h"

namespace ferrule::cpu {

ops::WindowAxis identity_window(const Dim& size) {
  const Shape numbers = simplified({0, 1});
  return {.input = size, .taps = numbers[1], .before = numbers[0], .after = numbers[0]};
}

bool is_identity(const ops::WindowAxis& window) {
  return window.taps.is(1) && window.stride == 1 && !window.is_padded();
}

Strided with_channels_last(KernelWriter& kernel, const Operand& x) {
  const std::optional<Strided> found = in_place(x);
  return found && (found->strides.back().is(1) || x.dim(-1).is(1)) ? *found : Strided(materialise(kernel, x));
}

// As an unsigned number a negative position is too large.
loop::Expr is_within(const loop::Expr& position, const Dim& size) {
  return loop::cast(DType::U64, position) < loop::cast(DType::U64, size);
}

}  // namespace ferrule::cpu
