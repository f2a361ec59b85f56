#include "schedule/cuda/threads.h"

#include <algorithm>
#include <bit>

#include "loop/gpu.h"
#include "loop/simplify.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using loop::warp_size;

/// Small enough to reach every multiprocessor with little work, and large enough to fill each with much.
constexpr int64_t usual_threads = 128;
/// A thread can have this many loads under way at once, so it gains nothing from sharing them.
constexpr int64_t least_terms = 4;

}  // namespace

void launch(loop::Builder& code, const Dim& blocks, int64_t threads, FunctionRef<void(const Expr&, const Expr&)> body) {
  const Dim count = loop::simplify(blocks);
  if (count.is(0)) return;
  code.bind(loop::LoopKind::BlockX, "block", count, [&](const Expr& block) {
    code.bind(loop::LoopKind::ThreadX, "thread", threads, [&](const Expr& thread) { body(block, thread); });
  });
}

Expr as_position(loop::Builder& code, std::string name, const Expr& value, const Dim& extent) {
  Expr position = loop::index_variable(std::move(name), extent);
  code.append(loop::Let{position, loop::simplify(value)});
  return position;
}

void spread(loop::Builder& code, const Shape& shape, FunctionRef<void(const Index&)> body) {
  spread_teams(code, shape, 1, [&](const Index& at, const Team& /*alone*/) { body(at); });
}

void spread_teams(loop::Builder& code, const Shape& shape, int64_t team_size,
                  FunctionRef<void(const Index&, const Team&)> body) {
  const Dim count = loop::simplify(product(shape));
  const int64_t teams = team_size > warp_size ? 1 : usual_threads / team_size;
  launch(code, loop::ceil_div(count, teams), teams * team_size, [&](const Expr& block, const Expr& thread) {
    const Expr number = loop::simplify(block * teams + loop::floor_div(thread, team_size));
    const Team team(code, team_size, loop::simplify(thread % team_size));
    // A team is in or out as a whole, so none of its members waits for one that has left.
    code.when(teams == 1 ? Expr(true) : loop::simplify(number < count),
              [&] { body(unflatten(as_position(code, "position", number, count), shape), team); });
  });
}

int64_t Team::size_for(const Target& target, const Dim& positions, const Dim& terms) {
  const int64_t available = target.multiprocessors * busy_threads / std::max<int64_t>(loop::estimate(positions), 1);
  const int64_t wanted = std::min(available, loop::estimate(terms) / least_terms);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(wanted, warp_size, loop::max_block_threads / 2)));
}

void Team::repeat(const Dim& extent, loop::Builder::LoopBody body) const {
  code_.repeat("turn", loop::simplify(loop::ceil_div(extent, size_)), [&](const Expr& turn) {
    const Expr k = turn * size_ + member_;
    code_.when(loop::simplify(k < extent), [&] { body(as_position(code_, "k", k, extent)); });
  });
}

Expr Team::combine(loop::Operation operation, const Expr& value) const {
  Expr of_warp = combine_lanes(operation, value, std::min(size_, warp_size));
  const int64_t warps = size_ / warp_size;
  if (warps <= 1) return of_warp;
  const loop::Buffer partials = code_.shared_buffer("partials", value.dtype(), warps);
  code_.when(member_ % warp_size == 0, [&] { code_.store(partials, loop::floor_div(member_, warp_size), of_warp); });
  code_.barrier();
  return combine_lanes(operation, partials[member_ % warps], warps);
}

/// A butterfly: both lanes of a pair combine the same two numbers, so all end up with the same result.
Expr Team::combine_lanes(loop::Operation operation, Expr value, int64_t lanes) const {
  value = code_.let("own", value);
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2) {
    const Expr other = code_.warp_shuffle(value, (member_ % warp_size) ^ distance);
    value = code_.let("combined", loop::apply(operation, {value, other}));
  }
  return value;
}

}  // namespace ferrule::cuda
