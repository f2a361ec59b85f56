#pragma once

#include "base/target.h"
#include "graph/type.h"
#include "loop/builder.h"

/// Ways to share out the positions of a shape. Each call is one launch.
namespace ferrule::cuda {

/// With this many threads on each multiprocessor, there is always one that is not waiting for memory.
inline constexpr int64_t busy_threads = 1024;

void launch(loop::Builder& code, const Dim& blocks, int64_t threads,
            FunctionRef<void(const loop::Expr& block, const loop::Expr& thread)> body);

/// A thread for each position. Those of a warp are neighbours along the last axis.
void spread(loop::Builder& code, const Shape& shape, FunctionRef<void(const Index&)> body);

/// Names `value`, which must lie in [0, extent) where the code runs, so that indices can be simplified with that.
loop::Expr as_position(loop::Builder& code, std::string name, const loop::Expr& value, const Dim& extent);

/// The threads that work on one position together: a warp, or a whole block.
class Team {
 public:
  Team(loop::Builder& code, int64_t size, loop::Expr member) : code_(code), size_(size), member_(std::move(member)) {}

  /// For `positions` sums of `terms` terms each.
  static int64_t size_for(const Target& target, const Dim& positions, const Dim& terms);

  loop::Expr is_leader() const { return member_ == 0; }
  /// The members take turns over [0, extent).
  void repeat(const Dim& extent, loop::Builder::LoopBody body) const;
  /// Combines the `value` of all members, and gives each the result. All must get here, and not in a loop.
  loop::Expr combine(loop::Operation operation, const loop::Expr& value) const;

 private:
  loop::Expr combine_lanes(loop::Operation operation, loop::Expr value, int64_t lanes) const;

  loop::Builder& code_;
  int64_t size_;
  loop::Expr member_;
};

/// A team for each position.
void spread_teams(loop::Builder& code, const Shape& shape, int64_t team_size,
                  FunctionRef<void(const Index&, const Team&)> body);

}  // namespace ferrule::cuda
