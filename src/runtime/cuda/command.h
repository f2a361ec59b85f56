#pragma once

#include <span>

#include "base/cuda_driver.h"
#include "ffi/function.h"

namespace ferrule::cuda {

/// A piece of work for a stream, as numbers that say all that it does.
struct Command {
  enum class Kind : uint8_t {
    Launch,    ///< Kernel, blocks along x, y and z, threads along x, y and z, parameters...
    Upload,    ///< To, from, bytes.
    Download,  ///< The same.
    Copy,      ///< The same.
    Engine,    ///< The identity of `function`, and its arguments after the stream.
  };

  Kind kind;
  /// Where its numbers are, among those of its queue.
  size_t start;
  size_t count;
  int64_t step;
  bool touches_callers_memory;
  ffi::Function function;
};

/// Gives the work to the stream, which may be capturing.
void issue(const Command& command, std::span<int64_t> numbers, Stream stream);

}  // namespace ferrule::cuda
