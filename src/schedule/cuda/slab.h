#pragma once

#include "schedule/cuda/tiling.h"

namespace ferrule::cuda {

/// A block's lines of one factor: rows of the left, or columns of the right.
struct Lines {
  const JointAxis& axis;
  loop::Expr factor;  ///< In terms of `axis` and the depth.
  loop::Expr first;
  int64_t count;
  int64_t per_thread;
};

/// Takes one factor from global to shared memory, a slab at a time and by way of registers. It keeps the order that it
/// has in memory, so that every access on the way can be a whole vector.
class Slab {
 public:
  Slab(loop::Builder& code, const Lines& lines, const JointAxis& depth, const Tiling& tiling, const loop::Expr& thread);

  /// Starts to load the slab of this number.
  void fetch(const loop::Expr& slab) const;
  /// Stores what was fetched to `shared`, from the element `start` on.
  void publish(const loop::Expr& slab, const loop::Buffer& shared, const loop::Expr& start) const;

  /// Which of the block's lines is the `i`th of the thread at `place`. Neighbours read neighbouring banks.
  loop::Expr line_of(const loop::Expr& place, int64_t i) const;
  /// The same for the groups of a warp on tensor cores: the place that has them read different banks.
  loop::Expr place_of(const loop::Expr& warp, const loop::Expr& group) const;
  /// That thread's factors, for a vector's worth of steps from `step` on.
  Factors read(const loop::Buffer& shared, const loop::Expr& start, const loop::Expr& place,
               const loop::Expr& step) const;
  /// A thread's lines come in runs of so many neighbours.
  int run() const { return lies_along_lines_ ? std::min(Lanes::most, static_cast<int>(lines_.per_thread)) : 1; }

 private:
  /// One of those that this thread moves.
  struct Vector {
    loop::Expr is_own;  ///< A small slab has fewer vectors than the block has threads.
    loop::Expr value;   ///< In terms of the depth.
    loop::Expr step;    ///< Counted in vectors, if those lie along the depth.
    loop::Expr offset;
    std::vector<loop::Expr> held;
  };

  loop::Expr offset_of(const loop::Expr& line, const loop::Expr& step) const;
  /// The place of a vector in the whole depth, and whether that is inside it.
  std::pair<loop::Expr, loop::Expr> locate(const loop::Expr& slab, const Vector& vector) const;

  loop::Builder& code_;
  const Lines lines_;
  const JointAxis& depth_;
  const Tiling& tiling_;
  const int64_t steps_;
  const bool lies_along_lines_;
  const Lanes lanes_;
  const Lanes depth_lanes_;  ///< The same, or a single one.
  std::vector<Vector> vectors_;
};

}  // namespace ferrule::cuda
