#pragma once

#include <list>

#include "runtime/variants.h"

namespace ferrule::runtime {

/// The variants that a model has unloaded, kept as plain data so that they can be saved or loaded again. They hold no
/// buffers, and share most of their weights with the loaded ones.
class EvictedVariants {
 public:
  /// Past either limit, those that were unloaded first are forgotten. The bytes leave out what loaded variants share.
  static constexpr size_t most_variants = 128;
  static constexpr size_t most_bytes = 64 << 20;

  /// One that cannot be saved is forgotten at once, since it holds a backend's engines.
  void put(Builds builds, std::span<const Variant> loaded);
  /// Null if none serves these inputs.
  const Builds* find(std::span<const ffi::Any> inputs) const;
  /// Takes what `find` returned.
  void remove(const Builds* builds);

  /// The one last unloaded comes first.
  const std::list<Builds>& variants() const { return variants_; }
  size_t forgotten_count() const { return forgotten_count_; }

 private:
  std::list<Builds> variants_;
  size_t forgotten_count_ = 0;
};

}  // namespace ferrule::runtime
