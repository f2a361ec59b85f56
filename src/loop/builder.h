#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "loop/arithmetic.h"
#include "loop/stmt.h"

namespace ferrule::loop {

/// Writes statements in order. Bodies are callbacks, so a generator has the shape of the code that it generates.
class Builder {
 public:
  using Body = FunctionRef<void()>;
  using LoopBody = FunctionRef<void(const Expr&)>;

  /// Names a value, so that it is computed here and once. Constants and immutable variables are returned as they are.
  Expr let(std::string name, const Expr& value);
  /// A variable that can be assigned to.
  Expr local(std::string name, const Expr& initial);
  void assign(const Expr& variable, const Expr& value);
  void store(const Buffer& buffer, const Expr& index, const Expr& value, const Expr& mask = {});
  Buffer stack_buffer(std::string name, DType dtype, int64_t elements);
  void prefetch(const Buffer& buffer, const Expr& index, int cache_level);

  /// A loop that is known to run once or never leaves no loop behind.
  void repeat(std::string name, const Expr& extent, LoopBody body) { range(std::move(name), 0, extent, 1, body); }
  void range(std::string name, const Expr& begin, const Expr& end, int64_t step, LoopBody body);
  void parallel(std::string name, const Expr& extent, LoopBody body);
  /// Nested loops, the last extent innermost.
  void grid(const std::vector<Expr>& extents, FunctionRef<void(const std::vector<Expr>&)> body);
  void repeat_while(const Expr& condition, Body body);
  /// With a constant condition only the side taken is built.
  void when(const Expr& condition, Body then_body);
  void when(const Expr& condition, Body then_body, Body else_body);

  /// For a GPU: see loop/gpu.h. A bound loop stays, whatever its extent.
  void bind(LoopKind axis, std::string name, const Expr& extent, LoopBody body);
  Buffer shared_buffer(std::string name, DType dtype, int64_t elements);
  void barrier() { append(Barrier{}); }
  /// What `value`, a scalar of any type of number, is in the thread at `lane` of this warp.
  Expr warp_shuffle(const Expr& value, const Expr& lane);

  void check(const Expr& condition, ErrorKind kind, std::string message, std::vector<Expr> values = {});
  void call(std::string function, std::vector<Expr> arguments);
  /// `result` is DType::I64 or DType::Handle.
  Expr call_service(std::string service, std::vector<Expr> arguments, DType result = DType::I64);

  void append(Stmt stmt) { block_.push_back(std::move(stmt)); }
  /// What `body` writes, as a block that is not added to the current one.
  Block capture(Body body);
  Block finish() { return std::move(block_); }

 private:
  void loop(LoopKind kind, std::string name, const Expr& begin, const Expr& end, int64_t step, LoopBody body);

  Block block_;
};

}  // namespace ferrule::loop
