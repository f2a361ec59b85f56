#pragma once

#include "schedule/cuda/threads.h"
#include "schedule/kernel/indices.h"
#include "schedule/kernel/kernel_writer.h"

/// What the generators of reductions have in common.
namespace ferrule::cuda {

/// Variables that are counted through together, in row-major order, as if they were one.
struct JointAxis {
  Index variables;
  Shape extents;

  void add(const loop::Expr& variable, const Dim& extent);
  Dim size() const;
  loop::Substitution at(const loop::Expr& position) const;
  /// Whether the next position has the next element of something that `scalar` loads.
  bool is_read_along(const loop::Expr& scalar) const;
};

/// A reduction with all its axes as one. Where a window narrows its range at the border, the rest of it is padding that
/// changes nothing.
struct JointReduction {
  JointAxis axis;
  loop::Expr term;

  explicit JointReduction(const Formula& formula);
};

/// Variables that start at zero.
std::vector<loop::Expr> new_sums(loop::Builder& code, DType dtype, int64_t count);

/// How many of its turns a thread takes at a time. They are unrolled, so that their loads are under way together.
int64_t block_size_for(const Dim& turns);

/// Gives the term at a position, in any lane.
using TermAt = FunctionRef<loop::Expr(const loop::Expr&)>;

/// Combines the terms at [0, count), in each lane. A long sum does not drift.
std::vector<loop::Expr> reduce(loop::Builder& code, loop::Operation combine, const Lanes& lanes, const Dim& count,
                               TermAt term_at);
/// The same with the members of a team taking turns. Each gets the results.
std::vector<loop::Expr> reduce(loop::Builder& code, loop::Operation combine, const Lanes& lanes, const Dim& count,
                               const Team& team, TermAt term_at);
/// For one result, whose terms the team reads in vectors.
loop::Expr reduce_along(loop::Builder& code, loop::Operation combine, const Dim& count, const Team& team,
                        TermAt term_at);

/// The group's results, given the reduction of the anchor's terms in each lane. That takes in its starting value and
/// the nodes after it.
std::vector<loop::Expr> epilogue(KernelWriter& kernel, const Lanes& lanes, const Index& at,
                                 std::span<const loop::Expr> totals);
/// Results that are worked out, and whose store is yet to be written. No load may pass a store, so a thread has several
/// loads under way only if it works out several results first.
struct PendingStore {
  static constexpr int64_t most = 4;

  const Stored& tensor;
  Index at;
  std::vector<loop::Expr> values;
  loop::Expr mask;

  void write(loop::Builder& code, const Lanes& lanes) const {
    lanes.store(code, tensor.buffer(), tensor.offset(at), values, mask);
  }
};

void store_result(KernelWriter& kernel, const Lanes& lanes, const Index& at, std::span<const loop::Expr> values);

}  // namespace ferrule::cuda
