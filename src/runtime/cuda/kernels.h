#pragma once

#include <mutex>

#include "runtime/artifact.h"
#include "runtime/cuda/command.h"
#include "runtime/cuda/context.h"

namespace ferrule::cuda {

/// An artifact's kernels. The driver compiles each when it is first wanted, since some are only for sizes that may
/// never come. All of it needs the context to be current.
class Kernels {
 public:
  /// `sources` must outlive this.
  explicit Kernels(std::span<const runtime::DeviceKernel> sources) : sources_(sources), loaded_(sources.size()) {}

  /// For any thread.
  LoadedKernel at(size_t index) const;

 private:
  struct Entry {
    Owned<Module> module;
    LoadedKernel kernel;
  };

  static Entry load(const runtime::DeviceKernel& source);

  std::span<const runtime::DeviceKernel> sources_;
  mutable std::mutex mutex_;
  mutable std::vector<Entry> loaded_;
};

}  // namespace ferrule::cuda
