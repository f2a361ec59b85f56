#pragma once

#include "graph/builder.h"

/// The layers that PyTorch and Paddle define alike.
namespace ferrule::idioms {

/// Pools [batch, channels, space...] to `counts` windows on each spatial axis. Window i covers the elements from
/// floor(i * size / count) up to ceil((i + 1) * size / count).
Value adaptive_pool(Value x, const Axes& counts, bool is_max);

enum class CellKind : uint8_t { RnnTanh, RnnRelu, Gru, Lstm };

/// Of one direction of one layer, with the gates in cuDNN's order. The biases may be absent.
struct CellParameters {
  Value input_weights;
  Value state_weights;
  Value input_bias;
  Value state_bias;
};

/// Recurrent layers, one on another. `x` is [steps, batch, features], each of `first_states` is [cells, batch, hidden],
/// and `lengths` may be absent. Returns the outputs of the top layer, and then the last states.
Values stacked_recurrent(CellKind kind, Value x, std::span<const CellParameters> cells, int64_t directions,
                         const Values& first_states, const Dim& hidden, Value lengths = {});

}  // namespace ferrule::idioms
