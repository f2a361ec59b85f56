#pragma once

#include <list>
#include <mutex>

#include "runtime/bundle.h"
#include "runtime/distinct_weights.h"
#include "runtime/executable.h"

namespace ferrule::runtime {

using Variant = std::shared_ptr<const Executable>;

/// The compiled forms of one model, each for the inputs that pass its guards. Safe under threads.
///
/// Of a variant's builds, the best that this CPU can run is loaded. The others are kept only to be saved.
class Variants {
 public:
  /// How many added ones stay loaded.
  static constexpr size_t capacity = 8;

  /// The first variants are never unloaded, and are found without a lock.
  Variants(std::vector<Builds> first, Settings settings);

  /// Null if none serves these inputs.
  Variant find(std::span<const ffi::Any> inputs);
  /// Weights that another variant has too are shared with it.
  Variant add(Builds builds);
  /// If there are more than `capacity` added ones, gives up the one that has gone unused the longest.
  std::optional<Builds> unload_excess();

  /// The first variants, and then the added ones, starting with the one last used.
  std::vector<Variant> loaded() const;
  /// In the same order.
  std::vector<Builds> builds() const;

 private:
  struct Entry {
    Variant variant;
    Builds for_other_targets;

    Builds builds() const;
  };

  /// Weights that are among those `known`, if any are, are shared.
  Entry load(Builds builds, DistinctWeights* known) const;

  Settings settings_;
  std::vector<Entry> first_;
  mutable std::mutex mutex_;
  std::list<Entry> added_;  ///< The most recently used comes first.
};

}  // namespace ferrule::runtime
