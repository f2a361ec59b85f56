#pragma once

#include <variant>

#include "base/error.h"
#include "runtime/port.h"

/// What a compiled variant assumes about its inputs, beyond what their ports say. An input is known by its place.
namespace ferrule::runtime {

struct FitsShape {
  size_t input;
  std::vector<Axis> shape;
};

struct EqualSizes {
  size_t input;
  size_t axis;
  size_t other_input;
  size_t other_axis;
};

struct HasValue {
  size_t input;
  Tensor value;
};

/// For an input that may be left out.
struct IsGiven {
  size_t input;
  bool is_given;
};

using Guard = std::variant<FitsShape, EqualSizes, HasValue, IsGiven>;

/// The first guard that does not hold, or null. A guard may rely on those before it.
const Guard* first_broken(std::span<const Guard> guards, std::span<const ffi::Any> inputs);

/// The error for inputs that break `guard` when nothing else can be compiled for them.
Error guard_error(const Guard& guard, std::span<const Port> ports, std::span<const ffi::Any> inputs);

/// Each guard that says more than the ports do, as a phrase: `"axes" is [0, 1]`.
std::vector<std::string> assumptions_of(std::span<const Guard> guards, std::span<const Port> ports);

}  // namespace ferrule::runtime
