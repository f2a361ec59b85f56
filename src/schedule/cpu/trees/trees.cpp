// The generator for tree ensembles. A task takes a block of rows through all the trees.

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/trees/bitvectors.h"
#include "schedule/cpu/trees/walk.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// Runs `body` for blocks of `size` rows, with their keys and with `scratch_size` uint32 of scratch memory.
void for_each_row_block(KernelWriter& kernel, const Forest& forest, const Expr& size, int64_t scratch_size,
                        int64_t cycles, FunctionRef<void(const RowBlock&, const loop::Buffer&)> body) {
  loop::Builder& code = kernel.code;
  const Dim& rows = kernel.result.dim(0);
  const int64_t line = buffer_alignment / sizeof(uint32_t);
  const int64_t keys_offset = (scratch_size + line - 1) / line * line;
  const Expr keys_size = size * forest.columns.count() * (bytes_of(forest.key_dtype()) / bytes_of(DType::U32)) + line;
  spread(kernel, {loop::simplify(loop::ceil_div(rows, size))}, cycles, [&](const Index& at) {
    const loop::Buffer scratch = kernel.scratch(DType::U32, keys_offset + keys_size);
    const Expr first = code.let("first_row", at[0] * size);
    const RowBlock block{first,
                         code.let("rows", loop::min(size, rows - first)),
                         {scratch.advanced(keys_offset).pointer, forest.key_dtype()}};
    write_keys(kernel, forest, block);
    body(block, scratch);
  });
}

/// A large block finds more of each tree in the cache, as long as its own keys stay there too. Small ones let more
/// threads share a small batch.
void write_walks(KernelWriter& kernel, const Forest& forest) {
  constexpr int64_t wanted_blocks = 16;
  const int64_t row_cycles = walk_cycles(forest);
  const int64_t row_bytes = forest.columns.count() * bytes_of(forest.key_dtype());
  const int64_t most = std::clamp<int64_t>(kernel.target.l2_bytes / 4 / row_bytes, 1, TreeWalk::max_rows);
  const int64_t least = std::min(most, 1 + 8 * task_cycles / row_cycles);
  const Expr size = loop::simplify(loop::clamp(loop::ceil_div(kernel.result.dim(0), wanted_blocks), least, most));
  const TreeWalk walk(kernel, forest);
  for_each_row_block(kernel, forest, size, TreeWalk::scratch_size(), size->bounds.max * row_cycles,
                     [&](const RowBlock& rows, const loop::Buffer& scratch) { walk.write(rows, scratch); });
}

void write_trees(KernelWriter& kernel, const Forest& forest) {
  const int64_t size = TreeBitvectors::block_rows(kernel);
  const std::optional<int64_t> block_cycles = TreeBitvectors::block_cycles(kernel, forest);
  const int64_t break_even = block_cycles ? *block_cycles / walk_cycles(forest) : size;
  if (break_even >= std::min(size, kernel.result.dim(0)->bounds.max)) return write_walks(kernel, forest);

  // Both give the same bits, so a block with few rows is walked.
  const TreeBitvectors bitvectors(kernel, forest);
  const TreeWalk walk(kernel, forest);
  const int64_t scratch_size = std::max(bitvectors.scratch_size(), TreeWalk::scratch_size());
  for_each_row_block(
      kernel, forest, size, scratch_size, *block_cycles, [&](const RowBlock& rows, const loop::Buffer& scratch) {
        kernel.code.when(
            rows.count > break_even, [&] { bitvectors.write(rows, scratch); }, [&] { walk.write(rows, scratch); });
      });
}

Generator::Write plan_trees(const KernelWriter& kernel) {
  std::optional<Forest> forest = Forest::of(kernel.stage.root());
  if (!forest) return nullptr;
  return [forest = std::move(*forest)](KernelWriter& writer) { write_trees(writer, forest); };
}

}  // namespace

const Generator trees_generator{"trees", plan_trees};

}  // namespace ferrule::cpu
