// Matrix products.
#include "importers/onnx/operators/building_blocks.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"

namespace ferrule::onnx {
namespace {

using ops::cast;

Value convert_matmul(const NodeContext& node) { return ops::matmul(node.input(0), node.input(1)); }

ops::Subscripts gemm_subscripts(const NodeContext& node) {
  const Value a = node.input(0);
  if (node.opset() < 29 || a.rank() == 0) ops::require_rank(a, 2, "A");
  ops::require_rank(node.input(1), 2, "B");
  const std::string rows = std::string("abcdefghijklmnopqrstuvwxyzABCDEF").substr(0, a.rank() - 1);
  std::string lhs = rows + "K";
  if (node.flag("transA") && a.rank() > 1) std::swap(lhs.end()[-1], lhs.end()[-2]);
  return {lhs, node.flag("transB") ? "NK" : "KN", rows + "N"};
}

Value convert_gemm(const NodeContext& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  const ops::Subscripts subscripts = gemm_subscripts(node);
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Value c = beta != 0 ? node.optional_input(2) : Value();
  const bool is_bias = c && c.rank() == 1 && loop::same(c.dim(0), b.dim(node.flag("transB") ? 0 : 1));
  if (alpha == 1 && beta == 1 && is_bias) return ops::contract(subscripts, a, b, c);

  const bool is_scaled = alpha != 1 || (c && beta != 1);
  const DType wide = is_integer(a.dtype()) && is_scaled ? DType::F64 : accumulator_for(a.dtype());
  const auto scaled = [&](Value x, double factor) { return factor == 1 ? cast(x, wide) : cast(x, wide) * factor; };
  Value y = scaled(ops::contract(subscripts, a, b), alpha);
  if (c) y = y + ops::broadcast(scaled(c, beta), y.shape());
  return cast(y, a.dtype());
}

Value convert_grouped_matmul(const NodeContext& node) {
  const Value weights = node.input(1);
  ops::require_rank(weights, 3, "the weights");
  ops::require_rank(node.input(2), 2, "the group indices");
  const Value groups = check_positions(node.input(2), weights.dim(0));
  const Value y = ops::contract(node.flag("transB") ? "mk,msnk->msn" : "mk,mskn->msn", node.input(0),
                                ops::gather(weights, groups, 0));
  const Value bias = node.optional_input(3);
  return bias ? y + ops::gather(ops::with_shape(bias, {weights.dim(0), y.dim(-1)}, "the bias"), groups, 0) : y;
}

}  // namespace

void add_product_converters(ConverterTable& table) {
  table.add("Gemm", 1, convert_gemm);
  table.add("GroupedMatMul", 29, convert_grouped_matmul);
  table.add("MatMul", 1, convert_matmul);
}

}  // namespace ferrule::onnx
