#include <algorithm>

#include "base/multiples.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/packed_matmul.h"
#include "ops/quantization.h"
#include "ops/sources.h"
#include "os/pages.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// The kernel reads a block a word at a time.
constexpr int64_t block_multiple = 16;

bool has_constant_codes(const Match<Dequantize>& weights) {
  const auto is_known = [](Value input) { return input.constant() && input.constant().size() > 0; };
  return weights && std::ranges::all_of(weights.node->inputs, is_known) && weights[0].rank() == 2 &&
         is_integer(weights[0].dtype()) && bits_of(weights[0].dtype()) <= 8;
}

/// The weights, a scale or a zero point as [columns, length], or a false tensor if it has another shape.
Tensor by_column(const Tensor& tensor, int64_t column_axis, int64_t columns, int64_t length) {
  if (tensor.size() == 1) return Tensor::filled({columns, length}, tensor.at(0));
  if (tensor.shape().size() == 1)
    return tensor.size() == columns && length == 1 ? tensor.reshaped({columns, 1}) : Tensor();
  if (tensor.shape().size() != 2) return {};
  const Tensor turned = column_axis == 0 ? tensor : tensor.transposed(Axes{1, 0});
  return turned.shape() == std::vector{columns, length} ? turned : Tensor();
}

/// x times the weights, whose axis `column_axis` becomes the last of the result.
Value multiply_packed(Value x, const Match<Dequantize>& weights, int64_t column_axis) {
  const Tensor& integers = weights[0].constant();
  const int64_t columns = integers.shape()[column_axis];
  const int64_t depth = integers.shape()[1 - column_axis];
  const bool is_per_tensor = weights[1].rank() == 0 && weights[2].rank() == 0;
  const bool is_blocked = weights->block_size > 0 && !is_per_tensor;
  if (!is_per_tensor && weights->axis != (is_blocked ? 1 - column_axis : column_axis)) return {};
  const int64_t block_size = is_blocked ? std::min(weights->block_size, depth) : depth;
  if (block_size < depth && block_size % block_multiple != 0) return {};

  const int64_t blocks = ceil_div(depth, block_size);
  const Tensor scales = by_column(weights[1].constant(), column_axis, columns, blocks);
  const Tensor zero_points = by_column(weights[2].constant(), column_axis, columns, blocks);
  if (!scales || !zero_points || !is_float(scales.dtype())) return {};
  const Tensor codes = pack_codes(by_column(integers, column_axis, columns, depth));
  release_pages(integers);

  GraphBuilder& graph = x.builder();
  graph.absorb_origin(*weights.node);
  Shape shape = x.shape();
  shape.back() = depth;
  x = with_shape(x, shape, "the left operand");
  const Values inputs{cast(x, DType::F32), constant(graph, codes), constant(graph, scales),
                      constant(graph, pack_codes(zero_points))};
  return packed_matmul({bits_of(integers.dtype()), block_size}, inputs[0], inputs[1], inputs[2], inputs[3]);
}

/// matmul(x, dequantize(codes)) = packed_matmul(x, codes)
Value pack_weights(Value y) {
  const auto product = match<MatMul>(y);
  if (!product || accumulator_for(y.dtype()) != DType::F32) return {};
  const auto transposed = match<Transpose>(product[1]);
  const auto weights = match<Dequantize>(transposed ? transposed[0] : product[1]);
  if (!has_constant_codes(weights)) return {};

  Subscripts letters = Subscripts::parse(product->equation);
  if (transposed) letters.rhs = permuted(letters.rhs, inverse_permutation(transposed->permutation));
  if (letters.lhs.empty() || !has_letter(letters.rhs, letters.lhs.back())) return {};
  const int64_t column_axis = letters.rhs[0] == letters.lhs.back() ? 1 : 0;
  if (letters.result != letters.lhs.substr(0, letters.lhs.size() - 1) + letters.rhs[column_axis]) return {};

  const Value sum = multiply_packed(product[0], weights, column_axis);
  if (!sum) return {};
  return cast(product[2] ? sum + cast(product[2], DType::F32) : sum, y.dtype());
}

}  // namespace

Program pack_quantized_weights(const Program& program) {
  return has_node(program.body(), &is_any<Dequantize>) ? rewrite(program, first_of({pack_weights})) : program;
}

}  // namespace ferrule::passes
