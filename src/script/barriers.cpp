// A script's statements happen in order, but a GPU's threads keep step only at barriers.

#include <algorithm>
#include <bitset>

#include "loop/gpu.h"
#include "loop/walk.h"
#include "script/divergence.h"

namespace ferrule::script {

using namespace loop;

namespace {

/// A use of a buffer that several threads reach.
struct Access {
  bool is_write;
  /// The variable of the innermost loop over threads. Its iterations are independent, by the script's promise.
  uint64_t owner;
  bool is_repeated;  ///< By several threads, in one iteration of that loop.

  auto operator<=>(const Access&) const = default;
};

constexpr uint64_t whole_block = 0;
constexpr uint64_t finished_loop = ~uint64_t{0};

using Accesses = std::map<uint64_t, std::set<Access>>;

void merge(Accesses& all, const Accesses& more) {
  for (const auto& [buffer, accesses] : more) all[buffer].insert(accesses.begin(), accesses.end());
}

/// Statements, and those of their accesses that no barrier separates from what comes before or after them.
struct Stretch {
  Block code;
  Accesses first;
  Accesses last;
  bool has_barrier = false;  ///< On every way through.
};

/// Where in a launch some statements are.
struct Place {
  uint64_t owner = whole_block;
  std::bitset<3> bound_axes;
  bool is_divergent = false;  ///< Whether some threads may not get here.
  Position position;
};

class Synchroniser {
 public:
  explicit Synchroniser(const Launch& launch) : launch_(launch), divergence_(launch) {}

  Stretch rewrite(const Block& block, const Place& place, Stretch whole = {}) {
    for (const Stmt& stmt : block) {
      append(whole, stmt.visit([&](const auto& kind) { return rewrite_one(kind, place); }), place);
    }
    return whole;
  }

 private:
  void append(Stretch& whole, Stretch next, const Place& place) const {
    order(whole, next.first, place);
    if (!whole.has_barrier) merge(whole.first, next.first);
    if (next.has_barrier) whole.last.clear();
    merge(whole.last, next.last);
    whole.has_barrier |= next.has_barrier;
    std::ranges::move(next.code, std::back_inserter(whole.code));
  }

  /// Ends the stretch with a barrier if `later` needs one.
  void order(Stretch& stretch, const Accesses& later, const Place& place) const {
    if (!needs_barrier(stretch.last, later, place)) return;
    if (place.is_divergent) {
      throw error_at(place.position, model_error("threads must wait for each other here, but some may not get here")
                                         .with_help("move conditions that differ between threads further in"));
    }
    stretch.code.emplace_back(Barrier{});
    stretch.last.clear();
    stretch.has_barrier = true;
  }

  bool is_shared(uint64_t buffer) const {
    return std::ranges::any_of(launch_.shared_buffers, [&](const Allocate& one) { return one.pointer->id == buffer; });
  }

  bool needs_barrier(const Accesses& earlier, const Accesses& later, const Place& place) const {
    for (const auto& [buffer, accesses] : later) {
      const auto before = earlier.find(buffer);
      if (before == earlier.end()) continue;
      // As in TVM, the threads of one loop may pass values through shared memory without asking for a barrier.
      const bool may_pass_values = !place.is_divergent && is_shared(buffer);
      for (const Access& a : before->second) {
        for (const Access& b : accesses) {
          const bool is_apart = a.owner != b.owner || a.owner == finished_loop || a.is_repeated || b.is_repeated;
          if (is_apart ? a.is_write || b.is_write : may_pass_values && a.is_write != b.is_write) return true;
        }
      }
    }
    return false;
  }

  /// Holds for one of the threads that run the same iteration.
  Expr is_leader(const Place& place) const {
    Expr holds = true;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (!place.bound_axes[axis]) holds = holds && launch_.thread[axis] == 0;
    }
    return holds;
  }

  /// A statement with none inside it.
  Stretch leaf(Stmt stmt, const Place& place) const {
    const auto* store = std::get_if<Store>(&stmt);
    const bool writes = store != nullptr && !divergence_.is_private(store->pointer);
    const Expr leads = is_leader(place);
    Stretch stretch;
    if (writes) stretch.first[store->pointer->id].insert({true, place.owner, false});
    stretch.code.push_back(std::move(stmt));
    for_each_node(stretch.code, [&](const Expr& node) {
      if (node.operation() != Operation::Load || divergence_.is_private(node.operand(0))) return;
      stretch.first[node.operand(0)->id].insert({false, place.owner, !writes && !leads.is(1)});
    });
    stretch.last = stretch.first;
    if (writes && !leads.is(1)) stretch.code = {If{leads, std::move(stretch.code)}};
    return stretch;
  }

  template <typename Simple>
  Stretch rewrite_one(const Simple& stmt, const Place& place) {
    return leaf(stmt, place);
  }

  Position meet(const Place& place) {
    const Position position = launch_.meeting_positions.at(meetings_++);
    if (!place.is_divergent) return position;
    throw error_at(position, model_error("every thread of the block must get here")
                                 .with_help("move it out of conditions and loops that differ between threads"));
  }

  Stretch rewrite_one(const Barrier& barrier, const Place& place) {
    meet(place);
    return {.code = {barrier}, .has_barrier = true};
  }

  Stretch rewrite_one(const WarpShuffle& shuffle, const Place& place) {
    const Position position = meet(place);
    if (launch_.thread_count() % warp_size != 0) {
      throw error_at(position, fmt::format("a shuffle needs whole warps of {} threads, but the block has {}", warp_size,
                                           launch_.thread_count()));
    }
    return leaf(shuffle, place);
  }

  Place under(const Expr& condition, Place place) const {
    place.is_divergent |= divergence_.varies(condition);
    return place;
  }

  Stretch rewrite_one(const If& branch, const Place& place) {
    Stretch start = leaf(If{branch.condition}, place);
    start.code.clear();
    Stretch taken = rewrite(branch.then_body, under(branch.condition, place), start);
    Stretch other = rewrite(branch.else_body, under(branch.condition, place), start);
    merge(taken.first, other.first);
    merge(taken.last, other.last);
    taken.has_barrier &= other.has_barrier;
    taken.code = {If{branch.condition, std::move(taken.code), std::move(other.code)}};
    return taken;
  }

  /// The reader puts the limits and conditions of loops in variables, so those read no buffer.
  Stretch repeated(const Block& block, const Place& place) {
    Stretch body = rewrite(block, place);
    order(body, body.first, place);
    body.has_barrier = false;
    return body;
  }

  Stretch rewrite_one(const While& loop, const Place& place) {
    Stretch body = repeated(loop.body, under(loop.condition, place));
    body.code = {While{loop.condition, std::move(body.code)}};
    return body;
  }

  Stretch rewrite_one(const For& loop, const Place& place) {
    if (is_over_threads(loop.kind)) return rewrite_threads(loop, place);
    if (is_over_blocks(loop.kind)) {
      return rewrite(loop.body, place, {.code = {Let{loop.variable, launch_.block[axis_of(loop.kind)]}}});
    }
    Stretch body = repeated(loop.body, under(loop.variable, place));
    body.code = {For{loop.variable, loop.begin, loop.end, loop.step, loop.kind, std::move(body.code)}};
    return body;
  }

  /// Whether the threads that would only repeat an iteration can skip it: they would keep nothing from it, and no
  /// barrier in it would wait for them.
  bool is_for_leaders(const For& loop, const Place& place) const {
    bool holds = true;
    for_each_statement(loop.body, [&](const Stmt& stmt) {
      holds &= stmt.visit(Overloaded{
          [&](const Store& store) {
            if (divergence_.is_private(store.pointer)) return store.pointer->id > loop.variable->id;
            return place.is_divergent || !is_shared(store.pointer->id);
          },
          [](const For& inner) { return !is_bound(inner.kind); },
          [](const Barrier&) { return false; },
          [](const WarpShuffle&) { return false; },
          [](const auto&) { return true; },
      });
    });
    return holds;
  }

  Stretch rewrite_threads(const For& loop, Place place) {
    const int axis = axis_of(loop.kind);
    place.position = launch_.loop_positions.at(loop.variable->id);
    if (place.bound_axes[axis] && place.is_divergent) {
      throw error_at(place.position, fmt::format("this loop shares its work among the threads of the loop over {} "
                                                 "around it, so all of the block's must get here",
                                                 name_of(loop.kind)));
    }
    const bool is_partial = !loop.end.is(launch_.block_size[axis]);
    place.owner = loop.variable->id;
    place.bound_axes.set(axis);
    place.is_divergent |= is_partial;
    Expr takes_part = is_partial ? launch_.thread[axis] < loop.end : Expr(true);
    if (!is_leader(place).is(1) && is_for_leaders(loop, place)) {
      takes_part = takes_part && is_leader(place);
      place.bound_axes.set();
      place.is_divergent = true;
    }
    Stretch body = rewrite(loop.body, place, {.code = {Let{loop.variable, launch_.thread[axis]}}});
    if (!takes_part.is(1)) body.code = {If{takes_part, std::move(body.code)}};
    for (Accesses* side : {&body.first, &body.last}) {
      for (auto& [buffer, accesses] : *side) {
        accesses = {{std::ranges::any_of(accesses, &Access::is_write), finished_loop, false}};
      }
    }
    return body;
  }

  const Launch& launch_;
  const Divergence divergence_;
  size_t meetings_ = 0;
};

}  // namespace

void synchronise(Launch& launch) {
  for (size_t axis = 0; axis < 3; ++axis) {
    const Expr zero = int64_t{0};
    const Expr& blocks = launch.grid[axis];
    const int64_t threads = launch.block_size[axis];
    launch.block[axis] = blocks.defined() ? index_variable(fmt::format("block_{}", "xyz"[axis]), blocks) : zero;
    launch.thread[axis] = threads > 1 ? index_variable(fmt::format("thread_{}", "xyz"[axis]), threads) : zero;
  }
  launch.body = Synchroniser(launch).rewrite(launch.body, {.position = launch.position}).code;
}

}  // namespace ferrule::script
