#pragma once

#include "graph/match.h"

/// What fusion needs to know about each operator.
namespace ferrule {

/// Which of a value's elements a kernel needs for one element of its result.
enum class Access : uint8_t {
  Aligned,   ///< The one at the same position.
  PerRow,    ///< The single one that belongs to that position's row.
  Once,      ///< Others, but none is needed for two results.
  Repeated,  ///< Some that other results need too, so computing them on the spot would repeat work.
};

/// How a kernel comes to need `input`, given how it needs the result of `reader`.
Access access_to(Value input, const Node& reader, Access access);

/// Strings and handles point into the host's memory.
inline bool can_be_on_device(DType dtype) { return dtype != DType::String && dtype != DType::Handle; }

bool is_lanewise(const Node& node);
bool is_reduction(const Node& node);
bool reduces_last_axis(const Node& node);
/// Whether computing an element costs no more than loading it would.
bool is_free(const Node& node);
/// Whether the node is a transpose whose rows lie across its input's.
bool reads_across_rows(const Node& node);

}  // namespace ferrule
