#include "ops/trees.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"
#include "loop/simplify.h"

namespace ferrule::ops {

using loop::Expr;

TensorType TreeEnsemble::infer(Inference& inference, const TensorType& x, const TensorType& roots,
                               const TensorType& splits, const TensorType& thresholds, const TensorType& leaves) const {
  using enum loop::Operation;
  if (combine != Add && combine != Min && combine != Max)
    throw model_error("it cannot combine by {}", name_of(combine));
  if (features < 1) throw model_error("it needs at least one feature");
  if (x.dtype != DType::F64) inference.require_dtype(x, DType::F32, "the input");
  const auto require_table = [&](const TensorType& table, DType dtype, int64_t rank, std::string_view what) {
    inference.require_dtype(table, dtype, what);
    inference.require_rank(table, rank, what);
  };
  inference.require_rank(x, 2, "the input");
  require_table(roots, DType::I32, 2, "the roots");
  require_table(splits, DType::I32, 2, "the splits");
  require_table(thresholds, x.dtype, 1, "the thresholds");
  require_table(leaves, x.dtype, 2, "the leaves");
  inference.require_equal(splits.dim(1), split_fields, "the fields of a split");
  inference.require_equal(splits.dim(0), thresholds.dim(0), "the number of splits");
  inference.require(leaves.dim(0) > 0, "it needs at least one leaf");
  inference.require(x.dim(1) >= features, "a tree reads feature {}, and there are {}", {features - 1, x.dim(1)});
  return {x.dtype, {x.dim(0), loop::simplify(roots.dim(0) * leaves.dim(1))}};
}

void TreeEnsemble::emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& roots,
                        const Operand& splits, const Operand& thresholds, const Operand& leaves) const {
  loop::Builder& code = writer.code;
  const Dim& leaf_count = leaves.dim(0);
  const Dim& width = leaves.dim(1);
  // Every index is held in range, so that any tables give a walk that is safe and that ends.
  const auto at_most = [](const Expr& index, const Expr& last) {
    return loop::max(loop::min(loop::cast(DType::I64, index), last), 0);
  };
  const auto find_leaf = [&](const Expr& row, const Expr& root) {
    const Expr node = code.local("node", at_most(root, leaf_count + splits.dim(0) - 1));
    code.repeat_while(node >= leaf_count, [&] {
      const Expr split = code.let("split", node - leaf_count);
      const auto field_at = [&](size_t offset) {
        return splits({split, static_cast<int64_t>(offset / sizeof(int32_t))});
      };
      const Expr value = code.let("value", x({row, at_most(field_at(offsetof(Split, feature)), features - 1)}));
      const Expr is_nan = value != value;  // NOLINT(misc-redundant-expression)
      const Expr goes_left =
          loop::select(is_nan, field_at(offsetof(Split, sends_nan_right)) == 0, value <= thresholds({split}));
      const Expr child = loop::select(goes_left, field_at(offsetof(Split, left)), field_at(offsetof(Split, right)));
      code.assign(node, at_most(child, node - 1));
    });
    return code.let("leaf", node);
  };

  writer.for_each({x.dim(0), roots.dim(0)}, {}, [&](const Index& at) {
    const loop::Buffer totals = result.buffer().advanced(result.offset({at[0], at[1] * width}));
    code.repeat("i", width, [&](const Expr& i) { code.store(totals, i, identity_element(combine, result.dtype)); });
    code.repeat("tree", roots.dim(1), [&](const Expr& tree) {
      const Expr leaf = find_leaf(at[0], roots({at[1], tree}));
      code.repeat("i", width,
                  [&](const Expr& i) { code.store(totals, i, loop::apply(combine, {totals[i], leaves({leaf, i})})); });
    });
  });
}

Value tree_ensemble(TreeEnsemble settings, Value x, Value roots, Value splits, Value thresholds, Value leaves) {
  return add_node(settings, {x, roots, splits, thresholds, leaves});
}

void add_tree_ops(OpTable& table) { add_ops<TreeEnsemble>(table); }

}  // namespace ferrule::ops
