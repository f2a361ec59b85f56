#include "ops/matmul.h"

#include "loop/simplify.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/panels.h"
#include "schedule/cpu/product.h"
#include "schedule/cpu/strided.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

bool has(const std::string& letters, char letter) { return letters.find(letter) != std::string::npos; }

/// Where each of the letters `wanted` stands in `letters`, for those that are there.
Axes axes_of(const std::string& wanted, const std::string& letters) {
  Axes axes;
  for (const char letter : wanted) {
    if (has(letters, letter)) axes.push_back(static_cast<int64_t>(letters.find(letter)));
  }
  return axes;
}

/// A contraction seen as matrix products whose columns are the result's last axis.
struct Matrices {
  Value left;
  Value right;
  ops::Subscripts letters;
  std::string batch;
  std::string rows;
  std::string steps;
  char column;

  explicit Matrices(const Node& node)
      : left(node.inputs[0]),
        right(node.inputs[1]),
        letters(ops::Subscripts::parse(node.op.as<ops::MatMul>()->equation)),
        column(letters.result.back()) {
    if (has(letters.lhs, column)) {
      std::swap(left, right);
      std::swap(letters.lhs, letters.rhs);
    }
    steps = letters.contracted();
    for (const char letter : letters.result) {
      if (letter != column) (has(letters.rhs, letter) ? batch : rows) += letter;
    }
  }
};

bool accepts(const KernelWriter& kernel) {
  const Node* node = kernel.group.anchor;
  if (node == nullptr || node->op.as<ops::MatMul>() == nullptr) return false;
  const Value result = node->output();
  if (result.dtype() != DType::F32 || result.rank() == 0 || result.dim(-1).is(1)) return false;
  const Matrices matrices(*node);
  return !has(matrices.letters.lhs, matrices.column) && !matrices.steps.empty();
}

void write_matmul(KernelWriter& kernel) {
  const Matrices matrices(*kernel.group.anchor);
  const ops::Subscripts& letters = matrices.letters;
  const Axes batch_axes = axes_of(matrices.batch, letters.result);
  const Axes row_axes = axes_of(matrices.rows, letters.result);

  const Operand left_operand = kernel.operand(matrices.left);
  const std::optional<Strided> found = in_place(left_operand);
  const Strided left = found ? *found : Strided(materialise(kernel, left_operand));
  const Epilogue epilogue(kernel);

  Product product{.batch = sizes_of(kernel.result.shape, batch_axes),
                  .rows = ferrule::product(sizes_of(kernel.result.shape, row_axes)),
                  .columns = kernel.result.dim(-1),
                  .store_cycles = epilogue.cycles()};
  product.tile = TileShape::best_for(kernel.target, product.rows, product.columns);

  const Panels panels(kernel, matrices.right,
                      {axes_of(matrices.batch, letters.rhs), axes_of(matrices.steps, letters.rhs),
                       static_cast<int64_t>(letters.rhs.find(matrices.column))},
                      product.tile);
  product.depth = panels.depth();
  product.panels_are_constant = panels.is_constant();
  product.panel = [&](Index batch, const Expr& number) {
    batch.emplace_back(int64_t{0});
    return panels.panel(batch, number);
  };

  // The innermost loop takes as many of the summed axes as it can walk with one stride.
  Axes outer;
  Axes inner = axes_of(matrices.steps, letters.lhs);
  while (inner.size() > 1 && (!left.is_even(inner) || left.shape[inner.back()].is(1))) {
    outer.push_back(inner.front());
    inner.erase(inner.begin());
  }
  const Dim run = ferrule::product(sizes_of(left.shape, inner));

  product.locate = [&](const Index& batch, std::span<const Expr> rows) -> Product::Walk {
    Expr corner = int64_t{0};
    for (size_t i = 0; i < batch.size(); ++i) {
      const char letter = matrices.batch[i];
      if (has(letters.lhs, letter)) corner = corner + batch[i] * left.strides[letters.lhs.find(letter)];
    }
    std::vector<loop::Buffer> starts;
    for (const Expr& row : rows) {
      const Expr offset = loop::simplify(corner + left.offset_of(axes_of(matrices.rows, letters.lhs), row));
      starts.push_back({kernel.code.let("start", left.origin.advanced(offset).pointer)});
    }
    return [&, starts](RegisterTile& tile) {
      kernel.code.repeat("run", ferrule::product(sizes_of(left.shape, outer)), [&](const Expr& number) {
        std::vector<loop::Buffer> shifted;
        for (const loop::Buffer& start : starts) {
          shifted.push_back({kernel.code.let("start", start.advanced(left.offset_of(outer, number)).pointer)});
        }
        tile.accumulate(shifted, left.strides[inner.back()], number * run, run);
      });
    };
  };

  product.store = [&](const Index& batch, const Expr& row, const Lanes& columns, const Expr& sum) {
    loop::Substitution values = epilogue.bind(row_axes, row);
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!product.batch[i].is(1)) values.emplace_back(epilogue.at()[batch_axes[i]], batch[i]);
    }
    epilogue.store({values, epilogue.at().back(), columns}, sum);
  };
  write_product(kernel, product);
}

}  // namespace

const Generator matmul_generator{"matmul", accepts, write_matmul};

}  // namespace ferrule::cpu
