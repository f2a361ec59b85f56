#include "script/launch.h"

#include <algorithm>
#include <set>

#include "loop/gpu.h"
#include "loop/walk.h"

namespace ferrule::script {

using namespace loop;

namespace {

class GridChecker {
 public:
  explicit GridChecker(const Launch& launch) : launch_(launch) {
    for_each_statement(launch.body, [&](const Stmt& stmt) {
      if (const auto* store = std::get_if<Store>(&stmt)) written_.insert(store->pointer->id);
    });
    for_each_statement(launch.body, [&](const Stmt& stmt) {
      if (const auto* own = std::get_if<Allocate>(&stmt)) written_.erase(own->pointer->id);
    });
  }

  /// `axes_left` loops over blocks have yet to be entered. All the blocks along those axes run these statements.
  void check(const Block& block, int64_t axes_left) const {
    if (axes_left == 0) return;
    for (const Stmt& stmt : block) {
      const auto* loop = std::get_if<For>(&stmt);
      const auto* branch = std::get_if<If>(&stmt);
      if (loop != nullptr && is_bound(loop->kind)) {
        check(loop->body, axes_left - (is_over_blocks(loop->kind) ? 1 : 0));
      } else if (branch != nullptr) {
        check_leaf({If{branch->condition}});
        check(branch->then_body, axes_left);
        check(branch->else_body, axes_left);
      } else {
        check_leaf({stmt});
      }
    }
  }

 private:
  void check_leaf(const Block& leaf) const {
    const auto refuse = [&](std::string_view what) {
      throw error_at(launch_.position, model_error("blocks cannot wait for each other, but here {}", what)
                                           .with_help("put the loops over blocks directly inside each other"));
    };
    if (has_launch(leaf)) refuse("a serial loop lies around a loop over blocks");
    const auto check_buffer = [&](const Expr& pointer) {
      if (written_.contains(pointer->id)) refuse(pointer->name + " is written, and used outside a loop over blocks");
    };
    for_each_statement(leaf, [&](const Stmt& stmt) {
      if (const auto* store = std::get_if<Store>(&stmt)) check_buffer(store->pointer);
    });
    for_each_node(leaf, check_buffer);
  }

  const Launch& launch_;
  std::set<uint64_t> written_;
};

}  // namespace

void check_blocks_are_independent(const Launch& launch) {
  GridChecker(launch).check(launch.body, std::ranges::count_if(launch.grid, &Expr::defined));
}

For loops_for_gpu(const Launch& launch) {
  Block body(launch.shared_buffers.begin(), launch.shared_buffers.end());
  body.emplace_back(Let{launch.lane, launch.thread_number() % warp_size});
  body.insert(body.end(), launch.body.begin(), launch.body.end());
  const auto wrap = [&](LoopKind first, int axis, const Expr& variable, const Expr& extent) {
    const auto kind = static_cast<LoopKind>(static_cast<int>(first) + axis);
    body = {For{variable, int64_t{0}, extent, 1, kind, std::move(body)}};
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.block_size[axis] > 1) wrap(LoopKind::ThreadX, axis, launch.thread[axis], launch.block_size[axis]);
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis].defined()) wrap(LoopKind::BlockX, axis, launch.block[axis], launch.grid[axis]);
  }
  if (std::ranges::none_of(launch.grid, &Expr::defined)) wrap(LoopKind::BlockX, 0, variable("block"), int64_t{1});
  return std::get<For>(std::move(body.front()));
}

}  // namespace ferrule::script
