#pragma once

#include <set>

#include "script/launch.h"

namespace ferrule::script {

/// Finds where the threads of a block may go different ways.
class Divergence {
 public:
  explicit Divergence(const Launch& launch);

  /// Whether it may differ between the threads of a block.
  bool varies(const loop::Expr& value) const;
  /// Whether each thread has a buffer of its own at this pointer.
  bool is_private(const loop::Expr& pointer) const { return private_buffers_.contains(pointer->id); }

 private:
  /// `path` stands for the choice of the threads that get to the block.
  void trace(const loop::Block& block, const loop::Expr& path, const Launch& launch);
  void depend(const loop::Expr& variable, std::initializer_list<loop::Expr> sources);

  std::multimap<uint64_t, uint64_t> dependants_;
  std::set<uint64_t> varying_;
  std::set<uint64_t> private_buffers_;
};

}  // namespace ferrule::script
