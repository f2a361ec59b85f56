#pragma once

#include <array>
#include <memory_resource>
#include <variant>
#include <vector>

#include "ffi/function.h"
#include "os/cuda_driver.h"

namespace ferrule::cuda {

using Extents = std::array<int64_t, 3>;

struct LoadedKernel {
  Kernel function = nullptr;
  /// Whether it may start before the launch ahead of it has ended. It then waits for that by itself.
  bool can_overlap = false;

  bool operator==(const LoadedKernel&) const = default;
};

struct Launch {
  LoadedKernel kernel;
  Extents blocks;
  Extents threads;
  // The kernel's parameters.
  int64_t fault_address;
  int64_t step;
  std::pmr::vector<int64_t> arguments;

  bool operator==(const Launch&) const = default;
};

struct Transfer {
  enum class Way : uint8_t { ToDevice, ToHost, WithinDevice };

  Way way;
  std::byte* to;
  const std::byte* from;
  size_t bytes;

  bool operator==(const Transfer&) const = default;
};

/// What "cuda.enqueue" was given. The function owns all that its work uses.
struct EngineCall {
  ffi::Function function;
  std::vector<int64_t> arguments;  ///< Those after the stream.

  bool operator==(const EngineCall& other) const;
};

/// A piece of work for a stream. Commands that are equal do the same.
struct Command {
  std::variant<Launch, Transfer, EngineCall> work;
  /// The caller's arrays or the host's pageable memory, which may be elsewhere in the next run.
  bool uses_outside_memory;
  int64_t step;

  bool operator==(const Command& other) const { return work == other.work; }
  size_t hash() const;
  /// Gives the work to the stream, which may be capturing.
  void issue(Stream stream) const;
};

}  // namespace ferrule::cuda
