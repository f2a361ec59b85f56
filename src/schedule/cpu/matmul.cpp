#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/matrices.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

void write_matmul(KernelWriter& kernel) {
  const Matrices matrices(*kernel.group.anchor);
  const Axes batch_axes = axes_of(matrices.batch, matrices.letters.result);
  const Axes row_axes = axes_of(matrices.rows, matrices.letters.result);
  const Dim row_count = product(sizes_of(kernel.result.shape, row_axes));
  const TileShape tile = TileShape::best_for(kernel.target, row_count, matrices.depth(), kernel.result.dim(-1));

  const LeftOperand left(kernel, matrices);
  const Panels right(kernel, matrices.right, matrices.roles_of_right(), tile);
  const Epilogue epilogue(kernel);

  write_product(
      kernel,
      {.batch = sizes_of(kernel.result.shape, batch_axes),
       .rows = row_count,
       .columns = kernel.result.dim(-1),
       .depth = right.depth(),
       .tile = tile,
       .panel =
           [&](const Index& batch, const Expr& number) {
             return right.panel(matrices.batch_of_right({matrices.batch, batch}), number);
           },
       .panels_are_constant = right.is_constant(),
       .locate = [&](const Index& batch,
                     std::span<const Expr> rows) { return left.locate({matrices.batch, batch}, matrices.rows, rows); },
       .store =
           [&](const Index& batch, const Expr& row, const Lanes& columns, const Expr& sum) {
             epilogue.store(
                 {epilogue.bind(batch_axes, batch) + epilogue.bind(row_axes, row), epilogue.at().back(), columns}, sum);
           },
       .store_cycles = epilogue.cycles()});
}

bool accepts(const KernelWriter& kernel) {
  return kernel.group.anchor != nullptr && Matrices::suit(*kernel.group.anchor);
}

}  // namespace

const Generator matmul_generator{"matmul", accepts, write_matmul};

}  // namespace ferrule::cpu
