#pragma once

#include <list>
#include <mutex>

#include "runtime/executable.h"

namespace ferrule::driver {

using Variant = std::shared_ptr<const runtime::Executable>;

/// The compiled forms of one model, each for the inputs that pass its guards. Safe under threads.
class Variants {
 public:
  /// Beyond this many, the one that has gone unused the longest is dropped.
  static constexpr size_t capacity = 8;

  /// The variant for the usual inputs, which is never dropped and is found without a lock. Set it before sharing.
  void set_main(runtime::Artifact artifact, int threads);
  const Variant& main() const { return main_; }

  /// Null if none serves these inputs.
  Variant find(std::span<const ffi::Any> inputs);
  /// Weights that another variant has too are shared with it.
  Variant add(runtime::Artifact artifact, int threads);

  /// The main one, or else the one last used, or else null.
  Variant representative() const;
  /// How many have ever been added.
  int count() const { return count_; }

 private:
  std::vector<Variant> all() const;

  Variant main_;
  mutable std::mutex mutex_;
  std::list<Variant> others_;  ///< The most recently used comes first.
  std::atomic<int> count_ = 0;
};

}  // namespace ferrule::driver
