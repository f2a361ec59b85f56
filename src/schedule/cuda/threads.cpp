#include "schedule/cuda/threads.h"

#include <algorithm>
#include <array>
#include <bit>

#include "loop/gpu.h"
#include "loop/simplify.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using loop::warp_size;

/// Small enough to reach every multiprocessor with little work, and large enough to fill each with much.
constexpr int64_t usual_threads = 128;
constexpr int64_t most_threads = 512;

}  // namespace

void launch(loop::Builder& code, const Dim& blocks, int64_t threads, FunctionRef<void(const Expr&, const Expr&)> body) {
  const Dim count = loop::simplify(blocks);
  if (count.is(0)) return;
  code.bind(loop::LoopKind::BlockX, "block", count, [&](const Expr& block) {
    code.bind(loop::LoopKind::ThreadX, "thread", threads, [&](const Expr& thread) { body(block, thread); });
  });
}

void launch_grid(loop::Builder& code, Shape grid, int64_t threads, FunctionRef<void(const Index&, const Expr&)> body) {
  // The host works these out, once.
  for (Dim& size : grid) size = code.let("tiles", size);
  launch(code, product(grid), threads, [&](const Expr& block, const Expr& thread) {
    Index at = unflatten(block, grid);
    for (size_t i = 0; i < at.size(); ++i) {
      if (!at[i].constant()) at[i] = as_position(code, "tile", at[i], grid[i]);
    }
    body(at, thread);
  });
}

Expr as_position(loop::Builder& code, std::string name, const Expr& value, const Dim& extent) {
  Expr position = loop::index_variable(std::move(name), extent);
  code.append(loop::Let{position, loop::simplify(value)});
  return position;
}

Expr clamped_position(loop::Builder& code, std::string name, const Expr& value, const Dim& extent) {
  return as_position(code, std::move(name), loop::min(value, extent - 1), extent);
}

Lanes lanes_for(const Target& target, const Shape& shape) {
  const int64_t least_positions = target.multiprocessors * 2 * warp_size * Lanes::most;
  return loop::estimate(product(shape)) < least_positions ? Lanes() : Lanes::dividing(shape.back());
}

void spread(loop::Builder& code, const Shape& shape, FunctionRef<void(const Index&)> body) {
  const Dim count = loop::simplify(product(shape));
  launch(code, loop::ceil_div(count, usual_threads), usual_threads, [&](const Expr& block, const Expr& thread) {
    const Expr number = block * usual_threads + thread;
    code.when(loop::simplify(number < count),
              [&] { body(unflatten(as_position(code, "position", number, count), shape)); });
  });
}

void spread(loop::Builder& code, const Shape& shape, const Lanes& lanes, FunctionRef<void(const Index&)> body) {
  spread(code, lanes.vectors_in(shape), [&](const Index& vector) { body(lanes.position(vector)); });
}

void spread_teams(loop::Builder& code, const Shape& shape, TeamLayout layout,
                  FunctionRef<void(const Index&, const Team&)> body) {
  const Dim count = loop::simplify(product(shape));
  const int64_t span = layout.size * layout.stride;
  const int64_t threads = span > warp_size ? span : usual_threads;
  const int64_t teams = threads / layout.size;
  launch(code, loop::ceil_div(count, teams), threads, [&](const Expr& block, const Expr& thread) {
    const Expr number = block * teams + loop::floor_div(thread, span) * layout.stride + thread % layout.stride;
    const Expr is_needed = loop::simplify(count % teams == 0 || number < count);
    const Expr position = as_position(code, "position", is_needed.is(1) ? number : loop::min(number, count - 1), count);
    body(unflatten(position, shape), Team(code, layout, thread, is_needed));
  });
}

TeamLayout TeamLayout::best_for(const Target& target, const Dim& positions, const Dim& terms, int64_t stride) {
  const int64_t available = target.multiprocessors * busy_threads / std::max<int64_t>(loop::estimate(positions), 1);
  const auto a_term_each = static_cast<int64_t>(std::bit_ceil<uint64_t>(loop::estimate(terms)));
  const int64_t useful = terms.integer()
                             ? a_term_each
                             : std::max(a_term_each / least_dynamic_turns, std::min(a_term_each, warp_size / stride));
  // Neighbours in memory are best read by a whole warp, however many positions there are.
  const int64_t wanted = std::min(std::max(available, warp_size / stride), useful);
  return {static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(wanted, most_threads / stride))), stride};
}

Expr Team::member() const { return loop::simplify(loop::floor_div(thread_, layout_.stride) % layout_.size); }

std::vector<Expr> Team::combine(loop::Operation operation, std::vector<Expr> values) const {
  for (Expr& value : values) value = combine_in_warp(operation, value);
  const int64_t warps = layout_.size * layout_.stride / warp_size;
  if (warps <= 1) return values;

  const Shape shape = to_shape(std::array{std::ssize(values), warps, layout_.stride});
  const loop::Buffer partials = code_.shared_buffer("partials", values[0].dtype(), *product(shape).integer());
  const auto place = [&](int64_t value, const Expr& warp) {
    return flatten({value, warp, thread_ % layout_.stride}, shape);
  };
  code_.when(thread_ % warp_size < layout_.stride, [&] {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      code_.store(partials, place(i, loop::floor_div(thread_, warp_size)), values[i]);
    }
  });
  code_.barrier();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    Expr total = partials[place(i, int64_t{0})];
    for (int64_t warp = 1; warp < warps; ++warp) total = loop::apply(operation, {total, partials[place(i, warp)]});
    values[i] = code_.let("combined", total);
  }
  return values;
}

/// A butterfly: both lanes of a pair combine the same two numbers, so all end up with the same result.
Expr Team::combine_in_warp(loop::Operation operation, Expr value) const {
  value = code_.let("own", value);
  const int64_t span = std::min(layout_.size * layout_.stride, warp_size);
  for (int64_t distance = span / 2; distance >= layout_.stride; distance /= 2) {
    const Expr other = code_.warp_shuffle(value, (thread_ % warp_size) ^ distance);
    value = code_.let("combined", loop::apply(operation, {value, other}));
  }
  return value;
}

}  // namespace ferrule::cuda
