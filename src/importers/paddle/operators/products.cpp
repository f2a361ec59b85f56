// Matrix products.
#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/quantization.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

Value convert_matmul(const NodeContext& node) {
  const auto operand = [&](Value x, Words is_transposed) {
    return node.flag(is_transposed) && x.rank() > 1 ? ops::move_axis(x, -1, -2) : x;
  };
  const Value y =
      ops::matmul(operand(node.input("X"), "transpose_x trans_x transpose_X"),
                  operand(weights_for(node.input("X"), node.input("Y")), "transpose_y trans_y transpose_Y"));
  return node.real("alpha", 1) == 1 ? y : y * node.real("alpha");
}

/// The old fully connected layer, which sees each operand as a matrix.
Value convert_mul(const NodeContext& node) {
  const auto halves = [&](Value x, Words row_axes) {
    const auto middle = x.shape().begin() + normalise_axis(node.integer(row_axes, 1), x.rank());
    return std::pair(Shape(x.shape().begin(), middle), Shape(middle, x.shape().end()));
  };
  const auto [rows, x_depth] = halves(node.input("X"), "x_num_col_dims");
  const auto [y_depth, columns] = halves(node.input("Y"), "y_num_col_dims");
  const Value y =
      ops::matmul(ops::reshape(node.input("X"), ops::joined({rows, {product(x_depth)}})),
                  ops::reshape(weights_for(node.input("X"), node.input("Y")), {product(y_depth), product(columns)}));
  return ops::reshape(y, ops::joined({rows, columns}));
}

Value convert_linear(const NodeContext& node) {
  const Value weights = node.input("Weight");
  return ops::matmul(node.input(), node.flag("transpose_weight") ? ops::move_axis(weights, -1, -2) : weights) +
         node.input("Bias");
}

Value convert_addmm(const NodeContext& node) {
  return node.input("Input") * node.real("beta Beta", 1) +
         ops::matmul(node.input("X"), node.input("Y")) * node.real("alpha Alpha", 1);
}

Value convert_dot(const NodeContext& node) {
  return idioms::einsum("...i,...i->...", {node.input("X"), node.input("Y")});
}
Value convert_mv(const NodeContext& node) { return ops::matmul(node.input(), node.input("Vec")); }
Value convert_einsum(const NodeContext& node) { return idioms::einsum(node.text("equation"), node.inputs("Operands")); }

Value convert_bilinear(const NodeContext& node) {
  const Value y = idioms::einsum("bi,oij,bj->bo", {node.input("X"), node.input("Weight"), node.input("Y")});
  return node.has("Bias") ? y + node.input("Bias") : y;
}

}  // namespace

void add_product_converters(ConverterTable& table) {
  table.add("addmm", "Input X Y", convert_addmm);
  table.add({"bilinear", "bilinear_tensor_product"}, "X Y Weight Bias", convert_bilinear);
  table.add({"bmm matmul", "bmm matmul matmul_v2"}, "X Y", convert_matmul);
  table.add("dot", "X Y", convert_dot);
  table.add("einsum", "Operands", convert_einsum);
  table.add({"linear_v2", ""}, "X Weight Bias", convert_linear);
  table.add({"", "mul"}, convert_mul);
  table.add("mv", "X Vec", convert_mv);
}

}  // namespace ferrule::paddle
