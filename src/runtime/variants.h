#pragma once

#include <list>
#include <mutex>

#include "runtime/bundle.h"
#include "runtime/executable.h"

namespace ferrule::runtime {

using Variant = std::shared_ptr<const Executable>;

/// The compiled forms of one model, each for the inputs that pass its guards. Safe under threads.
///
/// Of a variant's builds, the best that this CPU can run is loaded. The others are kept only to be saved.
class Variants {
 public:
  /// Beyond this many added ones, the one that has gone unused the longest is dropped.
  static constexpr size_t capacity = 8;

  /// The first variants are never dropped, and are found without a lock.
  Variants(std::vector<Builds> first, Settings settings);

  /// Null if none serves these inputs.
  Variant find(std::span<const ffi::Any> inputs);
  /// Weights that another variant has too are shared with it.
  Variant add(Builds builds);

  /// The first variants, and then the added ones, starting with the one last used.
  std::vector<Variant> loaded() const;
  /// In the same order.
  std::vector<Builds> builds() const;

 private:
  struct Entry {
    Variant variant;
    Builds for_other_targets;
  };

  Entry load(Builds builds) const;
  std::vector<Entry> entries() const;

  Settings settings_;
  std::vector<Entry> first_;
  mutable std::mutex mutex_;
  std::list<Entry> added_;  ///< The most recently used comes first.
};

}  // namespace ferrule::runtime
