#include "script/divergence.h"

#include <algorithm>

#include "loop/gpu.h"
#include "loop/traverse.h"
#include "loop/walk.h"

namespace ferrule::script {

using namespace loop;

Divergence::Divergence(const Launch& launch) {
  trace(launch.body, {}, launch);
  std::vector<uint64_t> pending = {launch.lane->id};
  while (!pending.empty()) {
    const uint64_t id = pending.back();
    pending.pop_back();
    if (!varying_.insert(id).second) continue;
    for (auto [edge, end] = dependants_.equal_range(id); edge != end; ++edge) pending.push_back(edge->second);
  }
}

bool Divergence::varies(const Expr& value) const {
  return std::ranges::any_of(variables_in(value), [&](const Expr& used) { return varying_.contains(used->id); });
}

void Divergence::depend(const Expr& variable, std::initializer_list<Expr> sources) {
  for (const Expr& source : sources) {
    for (const Expr& used : variables_in(source)) dependants_.emplace(used->id, variable->id);
  }
}

void Divergence::trace(const Block& block, const Expr& path, const Launch& launch) {
  const auto trace_under = [&](const Expr& condition, const Block& inner) {
    const Expr inner_path = variable("path");
    depend(inner_path, {path, condition});
    trace(inner, inner_path, launch);
  };
  for (const Stmt& stmt : block) {
    stmt.visit(Overloaded{
        [&](const Let& let) { depend(let.variable, {let.value}); },
        [&](const Assign& assign) { depend(assign.variable, {assign.value, path}); },
        [&](const Allocate& allocate) { private_buffers_.insert(allocate.pointer->id); },
        [&](const Store& store) {
          if (is_private(store.pointer)) depend(store.pointer, {store.index, store.value, store.mask, path});
        },
        [&](const WarpShuffle& shuffle) { depend(shuffle.result, {launch.lane}); },
        [&](const For& loop) {
          const int64_t threads = is_over_threads(loop.kind) ? launch.block_size[axis_of(loop.kind)] : 1;
          depend(loop.variable, {loop.begin, loop.end, threads > 1 ? launch.lane : Expr()});
          trace_under(loop.end.is(threads) && is_bound(loop.kind) ? Expr() : loop.variable, loop.body);
        },
        [&](const While& loop) { trace_under(loop.condition, loop.body); },
        [&](const If& branch) {
          trace_under(branch.condition, branch.then_body);
          trace_under(branch.condition, branch.else_body);
        },
        [](const auto&) {},
    });
  }
}

}  // namespace ferrule::script
