#pragma once

#include <optional>

#include "loop/builder.h"
#include "schedule/kernel/indices.h"

/// From an expression for one element to an expression for a vector of neighbours.
namespace ferrule::cpu {

/// The most registers that one vector of `interleaved_lanes` takes.
inline constexpr int most_interleaved = 4;

/// Consecutive positions along an axis.
struct Lanes {
  loop::Expr first;
  int count = 1;
  loop::Expr mask;  ///< Defined if only some lanes count. The first always does.

  /// The lanes from `first` that lie before `end`.
  static Lanes before(const loop::Expr& first, int count, const loop::Expr& end);
  /// A ramp over these positions, moved by `offset`.
  loop::Expr positions(const loop::Expr& offset = 0) const;
};

/// Values for the variables of an expression: `variable` runs along `lanes`, and the others are as listed.
struct Binding {
  loop::Substitution others;
  loop::Expr variable;
  Lanes lanes;
};

/// The result always has `binding.lanes.count` lanes. Loads are as wide as their indices allow.
loop::Expr vectorise(const loop::Expr& scalar, const Binding& binding);
/// Stores to where the scalar load `destination` reads.
void store_vector(loop::Builder& code, const loop::Expr& destination, const Binding& binding, const loop::Expr& value);

/// `count` consecutive lanes of `vectors` laid end to end.
loop::Expr lanes_from(std::vector<loop::Expr> vectors, int first, int count);

/// Prefetches what `scalar` would load, but for addresses that come from data. They need not be valid.
void prefetch_loads(loop::Builder& code, const loop::Expr& scalar, int cache_level);

/// Whether no load in `scalar` would have to be gathered lane by lane.
bool is_contiguous_along(const loop::Expr& scalar, const loop::Expr& variable);
/// Whether running `inner` past its extent gives the same as advancing `outer`, so that the two can be one loop.
bool can_merge_axes(const loop::Expr& scalar, const loop::Expr& outer, const loop::Expr& inner,
                    const loop::Expr& inner_extent);

/// The lanes to use along an axis: no more than it can fill, and one where masks would cost more than vectors gain.
int lanes_along(const loop::Expr& extent, int widest);
/// How many vectors of `value` to compute together. An elementary function is one long chain of operations, and a
/// processor with AVX2 looks too little ahead to overlap several. A wider vector interleaves them.
int vectors_to_interleave(int widest, const loop::Expr& value);
/// The lanes that this gives a loop along `extent`.
int interleaved_lanes(const loop::Expr& extent, int widest, const loop::Expr& value);
/// Covers [begin, end) with whole vectors and then, if needed, a masked one.
void for_each_vector(loop::Builder& code, const loop::Expr& begin, const loop::Expr& end, int lanes,
                     FunctionRef<void(const Lanes&)> body);

}  // namespace ferrule::cpu
