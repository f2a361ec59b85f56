// The weights of a whole model seldom fit in the second-level cache, and a kernel that meets them slab by slab waits
// for memory each time. They depend on no earlier kernel, so its threads ask for all of them as soon as they start.

#include <algorithm>

#include "loop/gpu.h"
#include "loop/simplify.h"
#include "loop/walk.h"
#include "schedule/cuda/generators.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

constexpr int64_t line_bytes = 128;
/// A weight with more is a table that is mostly not read, or one that streams through the cache anyway.
constexpr int64_t most_lines_per_thread = 4;
constexpr int64_t most_bytes = 12 << 20;

struct WeightParameter {
  Expr pointer;
  int64_t bytes;
};

void prefetch_in_launch(loop::For& blocks, std::span<const WeightParameter> weights) {
  auto& threads = std::get<loop::For>(blocks.body.front());
  const std::vector<Expr> used = loop::free_variables(threads.body);
  const Dim count = blocks.end * threads.end;
  loop::Builder code;
  for (const auto& [pointer, bytes] : weights) {
    const int64_t turns = (bytes - 1) / (std::max<int64_t>(loop::estimate(count), 1) * line_bytes) + 1;
    const bool is_used = std::ranges::any_of(used, [&](const Expr& other) { return loop::same(other, pointer); });
    if (!is_used || turns > most_lines_per_thread || bytes > most_bytes) continue;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Expr byte =
          loop::simplify(((blocks.variable * threads.end + threads.variable) * turns + turn) * line_bytes);
      code.when(loop::simplify(byte < bytes), [&] { code.prefetch({pointer, DType::U8}, byte, 2); });
    }
  }
  const loop::Block prefetches = code.finish();
  threads.body.insert(threads.body.begin(), prefetches.begin(), prefetches.end());
}

void prefetch_in(loop::Block& block, std::span<const WeightParameter> weights) {
  for (loop::Stmt& stmt : block) {
    if (auto* branch = std::get_if<loop::If>(&stmt)) {
      prefetch_in(branch->then_body, weights);
      prefetch_in(branch->else_body, weights);
    } else if (auto* loop = std::get_if<loop::For>(&stmt); loop != nullptr && loop::is_over_blocks(loop->kind)) {
      prefetch_in_launch(*loop, weights);
    }
  }
}

}  // namespace

void prefetch_weights(Kernel& kernel) {
  std::vector<WeightParameter> weights;
  // The parameters are the result, the inputs, and then the weights.
  for (size_t i = 0; i < kernel.weights.size(); ++i) {
    weights.push_back({kernel.function.parameters[1 + kernel.inputs.size() + i], kernel.weights[i].bytes});
  }
  prefetch_in(kernel.function.body, weights);
}

}  // namespace ferrule::cuda
