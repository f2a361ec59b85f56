#include "schedule/kernel/kernel.h"

#include <algorithm>
#include <iterator>

#include "loop/builder.h"

namespace ferrule {
namespace {

using loop::Expr;

/// Some milliseconds' worth.
constexpr int64_t trips_between_checks = 1 << 20;
constexpr int64_t many_trips = trips_between_checks + 1;
constexpr int64_t most_trips_in_tile = 64;

Expr trips_of(const loop::For& loop) { return loop::ceil_div(loop::max(loop.end - loop.begin, 0), loop.step); }

int64_t most_trips_in(const loop::Block& block);

/// Those of inner loops included. It counts no further than `many_trips`.
int64_t most_trips_of(const loop::Stmt& stmt) {
  if (const auto* loop = std::get_if<loop::For>(&stmt)) {
    const int64_t own = std::clamp<int64_t>(trips_of(*loop)->bounds.max, 0, many_trips);
    return std::min(own * std::max<int64_t>(most_trips_in(loop->body), 1), many_trips);
  }
  if (const auto* branch = std::get_if<loop::If>(&stmt)) {
    return std::max(most_trips_in(branch->then_body), most_trips_in(branch->else_body));
  }
  return std::holds_alternative<loop::While>(stmt) ? many_trips : 0;
}

int64_t most_trips_in(const loop::Block& block) {
  int64_t trips = 0;
  for (const loop::Stmt& stmt : block) trips = std::min(trips + most_trips_of(stmt), many_trips);
  return trips;
}

/// One sweep along an axis ends soon enough, and a check in it would slow the code that matters most.
bool is_sweep(const loop::For& loop) {
  const Expr trips = trips_of(loop);
  return !trips.integer() && !trips->is_data && trips->bounds.max <= loop::max_size &&
         most_trips_in(loop.body) <= most_trips_in_tile;
}

void count_trips(loop::Block& block, const Expr& count);

/// For a function's body or a parallel loop's, which cannot share a count with the code around it.
void count_afresh(loop::Block& block) {
  if (most_trips_in(block) < many_trips) return;
  loop::Builder code;
  count_trips(block, code.local("trips", int64_t{0}));
  block.insert(block.begin(), code.finish().front());
}

void check_in_each_trip(loop::Block& body, const Expr& count) {
  count_trips(body, count);
  loop::Builder code;
  code.assign(count, count + 1);
  code.when(count > trips_between_checks, [&] {
    code.append(loop::CallService{"check_for_stop"});
    code.assign(count, int64_t{0});
  });
  std::ranges::move(code.finish(), std::back_inserter(body));
}

void count_trips(loop::Block& block, const Expr& count) {
  loop::Builder code;
  for (loop::Stmt& stmt : block) {
    if (auto* loop = std::get_if<loop::For>(&stmt)) {
      if (loop->kind == loop::LoopKind::Parallel) {
        count_afresh(loop->body);
      } else if (most_trips_of(stmt) < many_trips || is_sweep(*loop)) {
        code.assign(count,
                    count + loop::cast(DType::I64, trips_of(*loop)) * std::max<int64_t>(most_trips_in(loop->body), 1));
      } else {
        check_in_each_trip(loop->body, count);
      }
    } else if (auto* repeat = std::get_if<loop::While>(&stmt)) {
      check_in_each_trip(repeat->body, count);
    } else if (auto* branch = std::get_if<loop::If>(&stmt)) {
      count_trips(branch->then_body, count);
      count_trips(branch->else_body, count);
    }
    code.append(std::move(stmt));
  }
  block = code.finish();
}

}  // namespace

void add_stop_checks(loop::Function& kernel) { count_afresh(kernel.body); }

bool has_parallel_loop(const loop::Block& block) {
  return std::ranges::any_of(block, [](const loop::Stmt& stmt) {
    if (const auto* branch = std::get_if<loop::If>(&stmt)) {
      return has_parallel_loop(branch->then_body) || has_parallel_loop(branch->else_body);
    }
    const auto* loop = std::get_if<loop::For>(&stmt);
    return loop != nullptr && (loop->kind == loop::LoopKind::Parallel || has_parallel_loop(loop->body));
  });
}

}  // namespace ferrule
