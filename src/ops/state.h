#pragma once

#include "graph/builder.h"

/// Updates of a state: an input that comes back as an output with some rows added or replaced. A row is all that lies
/// after `axis`. The runtime does these, and spares itself the copy where the caller lets it write over the input.
namespace ferrule::ops {

/// The past and then the new rows, along an axis of `length`. With `starts`, a vector along the first axis, the new
/// rows of each entry go there instead, and the rows after them mean nothing.
///
/// The second result is the same with `capacity` rows, a symbol that it binds. Kernels read a slice of that one, since
/// a state may have spare rows only if nothing reads the first.
struct AppendInPlace {
  static constexpr std::string_view name = "append_in_place";
  int64_t axis = 0;
  Dim length;
  Dim capacity;
  static constexpr auto fields =
      std::tuple{field("axis", &AppendInPlace::axis), field("length", &AppendInPlace::length),
                 field("capacity", &AppendInPlace::capacity)};

  std::vector<TensorType> infer(Inference& inference, const TensorType& past, const TensorType& rows,
                                const std::optional<TensorType>& starts = {}) const;
};

/// The past, with `rows[i]` in place of the row at `positions[i]`. Positions count through all the axes up to `axis`.
struct ReplaceInPlace {
  static constexpr std::string_view name = "replace_in_place";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &ReplaceInPlace::axis)};

  TensorType infer(Inference& inference, const TensorType& past, const TensorType& rows,
                   const TensorType& positions) const;
};

struct AppendedState {
  Value to_return;
  Value to_read;
};
AppendedState append_in_place(int64_t axis, const Dim& length, Values inputs);
Value replace_in_place(Value past, Value rows, Value positions, int64_t axis);

}  // namespace ferrule::ops
