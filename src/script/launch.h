#pragma once

#include <array>
#include <map>

#include "loop/builder.h"
#include "script/syntax.h"

namespace ferrule::script {

/// An outermost T.thread_binding, with all that is inside it. Every thread of every block runs the whole body.
struct Launch {
  Position position;
  /// The thread's place in its warp. It is made first, so variables with smaller ids come from outside.
  loop::Expr lane = loop::variable("lane", DType::I64, {0, 31});
  std::array<loop::Expr, 3> grid;  ///< Undefined for an axis that no loop is bound to.
  std::array<int64_t, 3> block_size = {1, 1, 1};
  std::vector<loop::Allocate> shared_buffers;
  int64_t shared_bytes = 0;
  int64_t local_bytes = 0;
  loop::Block body;

  std::map<uint64_t, Position> loop_positions;  ///< Of the bound loops, by their variables.
  std::vector<Position> meeting_positions;      ///< Of the barriers and shuffles, in order.

  // Made by `synchronise`, after which the body has these in place of bound loops.
  std::array<loop::Expr, 3> block;
  std::array<loop::Expr, 3> thread;

  int64_t thread_count() const { return block_size[0] * block_size[1] * block_size[2]; }
  loop::Expr thread_number() const { return (thread[2] * block_size[1] + thread[1]) * block_size[0] + thread[0]; }
};

/// Refuses what would need blocks to wait for each other.
void check_blocks_are_independent(const Launch& launch);
/// Adds the barriers that keep the script's order between threads, and has each store made by one thread.
void synchronise(Launch& launch);

loop::For loops_for_gpu(const Launch& launch);
/// Blocks are the iterations of a parallel loop, and the code between two barriers is a serial loop over threads.
void write_for_cpu(const Launch& launch, loop::Builder& code);

/// Where the code around launches touches buffers, which the host cannot reach, it becomes launches of one thread.
/// `positions` has the launches by their outermost variables.
void keep_host_off_buffers(loop::Block& body, const std::map<uint64_t, Position>& positions, Position function);

}  // namespace ferrule::script
