// The coordinates of a mask's true elements. Blocks with none are skipped a vector at a time.

#include "ops/non_zero.h"

#include "loop/simplify.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

constexpr int mask_block = 32;

/// Searches at most one block. Every column is stored, and only a true one is then kept, since a branch on each element
/// would often be mispredicted. That needs room for the whole block.
void search_block(loop::Builder& code, const ops::NonZero::Row& row, const Expr& begin, const Expr& end, int unrolled) {
  const auto without_branches = [&] {
    code.range("column", begin, end, unrolled, [&](const Expr& first) {
      for (int i = 0; i < unrolled; ++i) {
        code.store(row.columns, row.found, first + i);
        code.assign(row.found, row.found + loop::cast(DType::I64, row.is_true(first + i)));
      }
    });
  };
  code.when(row.found + mask_block <= row.room, without_branches, [&] { row.search(code, begin, end); });
}

void write_non_zero(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const Operand mask = kernel.operand(kernel.stage.root().inputs.front());
  ops::NonZero::for_each_row(code, kernel.result, mask, [&](const ops::NonZero::Row& row) {
    const Dim& length = mask.dim(-1);
    const Expr whole_end = loop::simplify(length - length % mask_block);
    const Expr column = loop::index_variable("column", length);
    code.range("block", int64_t{0}, whole_end, mask_block, [&](const Expr& first) {
      const Expr flags = vectorise(loop::cast(DType::U8, row.is_true(column)), {{}, column, {first, mask_block}});
      code.when(loop::combine_lanes(loop::Operation::MaxLanes, flags) != 0,
                [&] { search_block(code, row, first, first + mask_block, /*unrolled=*/8); });
    });
    search_block(code, row, whole_end, length, /*unrolled=*/1);
  });
}

}  // namespace

const Generator non_zero_generator{
    "non_zero", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<ops::NonZero>() != nullptr; },
    write_non_zero};

}  // namespace ferrule::cpu
