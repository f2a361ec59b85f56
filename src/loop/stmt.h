#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "loop/expr.h"

namespace ferrule::loop {

struct Stmt;
/// Statements in order. A variable is in scope from its definition to the end of its block.
using Block = std::vector<Stmt>;

struct Let {
  Expr variable;
  Expr value;
};

/// To a mutable variable that a Let defined, but never from inside a parallel loop to one outside it.
struct Assign {
  Expr variable;
  Expr value;
};

/// The counterpart of Operation::Load. The mask is optional.
struct Store {
  Expr pointer;
  Expr index;
  Expr value;
  Expr mask;
};

/// Defines `pointer` as cache-line-aligned stack memory, not initialised. For a few kilobytes at most.
struct Allocate {
  Expr pointer;
  int64_t bytes;
  bool is_shared = false;  ///< By the threads of a GPU's block. It is then aligned to 16 bytes.
};

/// A hint that the byte at `pointer` will be read. Any address is allowed.
struct Prefetch {
  Expr pointer;
  int cache_level;  ///< 1 or 2.
};

enum class LoopKind : uint8_t {
  Serial,
  /// Iterations are independent and may run on any threads. Each thread takes runs of consecutive ones. Such loops do
  /// not nest, and their step is 1.
  Parallel,
  // Each iteration is a block or a thread of a GPU: see loop/gpu.h.
  BlockX,
  BlockY,
  BlockZ,
  ThreadX,
  ThreadY,
  ThreadZ,
};

/// for (int64 variable = begin; variable < end; variable += step), with `end` evaluated once.
struct For {
  Expr variable;
  Expr begin;
  Expr end;
  int64_t step;
  LoopKind kind;
  Block body;
};

struct While {
  Expr condition;
  Block body;
};

struct If {
  Expr condition;
  Block then_body;
  Block else_body;
};

/// Unless `condition` holds, the run fails. Each "{}" in the message stands for the next of the int64 `values`;
/// nothing else in it is special.
struct Check {
  Expr condition;
  ErrorKind kind;
  std::string message;
  std::vector<Expr> values;
};

/// Calls a function of the same module. If it fails, so does the caller.
struct Call {
  std::string function;
  std::vector<Expr> arguments;
};

/// Calls one of the runtime's services (runtime/abi.h) with int64 and pointer arguments. If it fails, so does the
/// caller. `result` is optional: an int64 or pointer variable that this statement defines.
struct CallService {
  std::string service;
  std::vector<Expr> arguments;
  Expr result;
};

/// Each thread of a block waits here for all the others, and then sees what they have stored.
struct Barrier {};

/// Defines `result` as the `value` of the thread at `lane` in this warp. Both are uint32. All 32 threads must get here.
struct WarpShuffle {
  Expr result;
  Expr value;
  Expr lane;
};

/// A matrix product on tensor cores, which adds to the mutable variables `sums`. All 32 threads must get here.
///
/// The warp is 8 groups of 4 members. A group has rows and columns of its own, and each member has some steps of their
/// depth. Member m is given the sums of its group's rows with the columns of the groups 2m and 2m + 1. All numbers are
/// float32. A factor's last 13 bits are ignored, and sums are rounded toward zero.
struct WarpProduct {
  int64_t steps;            ///< An even number, as that of the rows is.
  std::vector<Expr> left;   ///< By step and row.
  std::vector<Expr> right;  ///< By step and column.
  std::vector<Expr> sums;   ///< By row, which of the two groups, and column.

  int64_t rows() const { return std::ssize(left) / steps; }
  int64_t columns() const { return std::ssize(right) / steps; }
  /// The three lists, end to end.
  std::vector<Expr> operands() const {
    std::vector<Expr> all = left;
    for (const auto* more : {&right, &sums}) all.insert(all.end(), more->begin(), more->end());
    return all;
  }
};

struct Stmt : std::variant<Let, Assign, Store, Allocate, Prefetch, For, While, If, Check, Call, CallService, Barrier,
                           WarpShuffle, WarpProduct> {
  using variant::variant;

  template <typename Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return std::visit(std::forward<Visitor>(visitor), static_cast<const variant&>(*this));
  }
};

/// Parameters are scalar variables. What a function writes through one pointer parameter, it reaches through no other.
struct Function {
  std::string name;  ///< Letters, digits and underscores: never text from a model.
  std::vector<Expr> parameters;
  Block body;
  /// Runs once per call of the model, so the time to compile it matters more than its speed.
  bool is_cold = false;
};

/// The first function is the entry point.
struct Module {
  std::vector<Function> functions;
};

}  // namespace ferrule::loop
