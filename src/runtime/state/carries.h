#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/port.h"

/// What a model's ports say about its state: which outputs feed which inputs, and how those start.
namespace ferrule::runtime {

/// An output that is an input of the next run.
struct Carry {
  size_t output;
  size_t input;
  /// The axis that counts positions, as that of a key/value cache does.
  std::optional<size_t> length_axis;
  /// Whether those are the positions of an encoder, which stay when a decoder is rewound.
  bool is_encoders = false;
};

/// The name of an output, and that of the input that it feeds.
using CarryNames = std::vector<std::pair<std::string, std::string>>;

/// The pairs that exporters' usual names give, such as "present.0.key" and "past_key_values.0.key".
CarryNames usual_carries(std::span<const Port> inputs, std::span<const Port> outputs);
/// Throws an input error for a name that the model lacks, and for ports that cannot feed each other.
std::vector<Carry> find_carries(std::span<const Port> inputs, std::span<const Port> outputs, const CarryNames& names);

/// The shape of a state that has seen nothing yet, for a run whose other inputs are `given`.
std::vector<int64_t> first_shape(const Carry& carry, std::span<const Port> inputs, std::span<const Port> outputs,
                                 std::span<const ffi::Any> given);

}  // namespace ferrule::runtime
