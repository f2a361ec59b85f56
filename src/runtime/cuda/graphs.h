#pragma once

#include <array>
#include <list>

#include "runtime/cuda/command.h"
#include "runtime/cuda/context.h"

namespace ferrule::cuda {

/// The CUDA graphs of one stream, each for a stretch of commands that it has seen. A graph is found by the numbers of
/// its commands, so it does exactly what they would.
class Graphs {
 public:
  static constexpr size_t capacity = 128;

  /// Launches the graph for `commands`, capturing it first if need be. Returns false, having given the stream nothing,
  /// if they are better issued one by one.
  bool launch(std::span<const Command> commands, std::span<int64_t> numbers, Stream stream);
  /// For when memory that they use is freed.
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::vector<int64_t> key;
    std::vector<ffi::Function> functions;  ///< They own what their work uses, and no other may take their identity.
    Owned<GraphExec> graph;
    int failed_captures = 0;
  };

  /// Null if there is none, and none is worth making.
  Entry* entry_for(std::span<const int64_t> key);
  bool has_missed_before(std::span<const int64_t> key);

  std::list<Entry> entries_;  ///< The most recently used comes first.
  std::array<size_t, capacity> missed_hashes_ = {};
  size_t miss_count_ = 0;
};

}  // namespace ferrule::cuda
