#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ffi/any.h"

namespace ferrule::runtime {

/// The sizes that one axis may have.
struct Axis {
  int64_t min = 0;
  int64_t max = INT64_MAX;
  std::string name;     ///< Of a size that varies. It may be empty.
  int64_t typical = 1;  ///< The size that costs were estimated with.

  static Axis fixed(int64_t size) { return {size, size, "", size}; }
  bool is_fixed() const { return min == max; }
  bool admits(int64_t size) const { return min <= size && size <= max; }
};

/// An input or output. Its value is a tensor, a list of tensors for a sequence, or none for an empty optional.
/// A map is a list of two tensors of rank 1, its keys and then its values, and a sequence of maps is a list of those.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<Axis>> shape;  ///< Nothing when not even the rank is known.
  bool is_sequence = false;
  bool is_optional = false;
  bool has_default = false;        ///< The model holds a value for this input, which the caller may override.
  std::optional<DType> key_dtype;  ///< Set for a map or a sequence of maps, whose values are of `dtype`.

  bool is_required() const { return !is_optional && !has_default; }
  /// Whether its value is always one tensor. The program holds any other by a handle.
  bool is_tensor() const { return !is_sequence && !is_optional && !key_dtype; }
};

/// "float32[batch, 3, 224, 224]"
std::string type_text(const Port& port);

/// The first way in which the sizes do not fit the shape: "axis 1 has size 3, not 2". Empty if they fit.
std::string shape_difference(std::span<const Axis> shape, std::span<const int64_t> sizes);

/// The place of the input with this name. Throws an input error that lists the inputs if there is none.
size_t find_input(std::span<const Port> inputs, std::string_view name);

/// Checks a value for each input, with none for those left out, and throws an input error that says what was expected.
/// Elements of another type are converted if every one keeps its value, and unaligned ones are copied.
void conform_inputs(std::span<const Port> inputs, std::span<ffi::Any> values);

/// The same numbers as another type, or nothing if any of them would change.
std::optional<Tensor> convert_exactly(const Tensor& tensor, DType dtype);

}  // namespace ferrule::runtime
