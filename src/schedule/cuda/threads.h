#pragma once

#include "schedule/cuda/lanes.h"
#include "target/target.h"

/// Ways to share out the positions of a shape. Each call is one launch.
namespace ferrule::cuda {

/// With this many threads on each multiprocessor, there is always one that is not waiting for memory.
inline constexpr int64_t busy_threads = 1024;

/// A length that varies may be far above its typical one, so a thread is made ready for this many turns at a time.
inline constexpr int64_t least_dynamic_turns = 4;

void launch(loop::Builder& code, const Dim& blocks, int64_t threads,
            FunctionRef<void(const loop::Expr& block, const loop::Expr& thread)> body);

/// A block for each position of `grid`.
void launch_grid(loop::Builder& code, Shape grid, int64_t threads,
                 FunctionRef<void(const Index& block, const loop::Expr& thread)> body);

/// Lanes along the last axis, unless they would leave too few threads to occupy the GPU.
Lanes lanes_for(const Target& target, const Shape& shape);

/// A thread for each position, or for each vector of them. Those of a warp are neighbours along the last axis.
void spread(loop::Builder& code, const Shape& shape, FunctionRef<void(const Index&)> body);
void spread(loop::Builder& code, const Shape& shape, const Lanes& lanes, FunctionRef<void(const Index&)> body);

/// Names `value`, which must lie in [0, extent) where the code runs, so that indices can be simplified with that.
loop::Expr as_position(loop::Builder& code, std::string name, const loop::Expr& value, const Dim& extent);

/// The same for a `value` that may be past the end, and then becomes the last position. Work that is repeated there and
/// dropped takes no branch.
loop::Expr clamped_position(loop::Builder& code, std::string name, const loop::Expr& value, const Dim& extent);

/// Where the members of a team are in their block. Both numbers are powers of two.
struct TeamLayout {
  int64_t size = 1;
  /// From one member to the next. The threads in between belong to the teams of the next positions, which is what
  /// makes a warp read neighbouring elements when it is the positions that lie side by side in memory.
  int64_t stride = 1;

  /// For `positions` sums of `terms` terms each.
  static TeamLayout best_for(const Target& target, const Dim& positions, const Dim& terms, int64_t stride = 1);
};

/// The threads that work on one position together: part of a warp, a warp, or a whole block.
class Team {
 public:
  Team(loop::Builder& code, TeamLayout layout, loop::Expr thread, loop::Expr is_needed)
      : code_(code), layout_(layout), thread_(std::move(thread)), is_needed_(std::move(is_needed)) {}

  int64_t size() const { return layout_.size; }
  loop::Expr member() const;
  /// Teams past the last position repeat it, since the others' shuffles and barriers need them. They must not store.
  const loop::Expr& is_needed() const { return is_needed_; }
  loop::Expr is_leader() const { return is_needed_ && member() == 0; }

  /// Combines each of `values` over all members, and gives each the results. All must get here, and not in a loop.
  std::vector<loop::Expr> combine(loop::Operation operation, std::vector<loop::Expr> values) const;

 private:
  loop::Expr combine_in_warp(loop::Operation operation, loop::Expr value) const;

  loop::Builder& code_;
  TeamLayout layout_;
  loop::Expr thread_;
  loop::Expr is_needed_;
};

/// A team for each position.
void spread_teams(loop::Builder& code, const Shape& shape, TeamLayout layout,
                  FunctionRef<void(const Index&, const Team&)> body);

}  // namespace ferrule::cuda
