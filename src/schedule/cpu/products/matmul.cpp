#include "ops/weight_stack.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/paired/plan.h"
#include "schedule/cpu/products/matrices.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// Few rows wait for memory, so weights that the model has in half precision are left in it.
std::optional<DType> half_storage(const KernelWriter& kernel, Value right, const Dim& rows, const TileShape& tile) {
  const std::optional<ops::WeightStack> stack = ops::WeightStack::behind(right);
  if (!stack || tile.microkernel->traits.right != DType::F32 || !may_be_few(rows)) return std::nullopt;
  const Tensor& weights = stack->matrices;
  const bool converts_float16 = has_feature(kernel.target, "f16c") || has_feature(kernel.target, "neon");
  const bool is_cheap = weights.dtype() == DType::BF16 || (weights.dtype() == DType::F16 && converts_float16);
  const bool comes_from_memory = static_cast<int64_t>(weights.bytes()) > kernel.target.l2_bytes / 8;
  return is_cheap && comes_from_memory ? std::optional(weights.dtype()) : std::nullopt;
}

void write_matmul(KernelWriter& kernel, const MicrokernelPtr& microkernel) {
  const Matrices matrices(*kernel.stage.anchor);
  const Axes batch_axes = axes_of(matrices.batch, matrices.letters.result);
  const Axes row_axes = axes_of(matrices.rows, matrices.letters.result);
  const LeftOperand left(kernel, matrices, microkernel.get());
  Epilogue epilogue(kernel);
  Product product{.batch = sizes_of(kernel.result.shape, batch_axes),
                  .rows = ferrule::product(sizes_of(kernel.result.shape, row_axes)),
                  .columns = kernel.result.dim(-1),
                  .depth = microkernel->words_in(matrices.depth()),
                  .store_cycles = epilogue.cycles(),
                  .stores_to_interleave = epilogue.vectors_to_interleave()};
  product.locate = [&](const Index& batch, std::span<const Expr> rows) {
    return left.locate({matrices.batch, batch}, matrices.rows, rows);
  };
  product.store = [&](const Index& batch, const Expr& row, const Lanes& columns, const Expr& sum) {
    epilogue.store({epilogue.bind(batch_axes, batch) + epilogue.bind(row_axes, row), epilogue.at().back(), columns},
                   sum);
  };
  product.tile = TileShape::best_for(kernel.target, product.rows, product.depth, product.columns, microkernel);

  const std::optional<DType> stored = half_storage(kernel, matrices.right, product.rows, product.tile);
  const std::optional<PairedPlan> paired = PairedPlan::of(kernel, product, matrices.right);
  if (paired && !stored && left.has_neighbouring_steps()) {
    return write_paired_product(kernel, *paired, product, matrices.right, matrices.roles_of_right());
  }
  const Panels right(kernel, matrices.right, matrices.roles_of_right(), product.tile, stored);
  product.depth = right.depth();
  product.panels_are_constant = right.is_constant();
  product.panels_are_narrow = stored && right.is_constant();
  product.panel = [&](const Index& batch, const Expr& number) {
    return right.panel(matrices.batch_of_right({matrices.batch, batch}), number);
  };
  if (right.is_constant()) defer_activation(kernel, product, epilogue);
  write_product(kernel, product);
}

template <bool (*IsOfKind)(DType)>
Generator::Write plan_matmul(const KernelWriter& kernel) {
  const Node* node = kernel.stage.anchor;
  if (node == nullptr || !IsOfKind(node->output().dtype()) || !Matrices::of(*node)) return nullptr;
  const Matrices matrices(*node);
  const Factors factors = Factors::of(*node, matrices.roles_of_right().steps.back(), matrices.is_swapped);
  const MicrokernelPtr microkernel = best_microkernel(factors, kernel.target);
  if (!microkernel) return nullptr;
  return [microkernel](KernelWriter& writer) { write_matmul(writer, microkernel); };
}

}  // namespace

const Generator matmul_generator{"matmul", plan_matmul<is_float>};
const Generator integer_matmul_generator{"integer_matmul", plan_matmul<is_integer>};

}  // namespace ferrule::cpu
