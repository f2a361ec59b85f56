#include "importers/onnx/converter_table.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

bool is_approximate(const NodeContext& node) { return node.choice("approximate", {"none", "tanh"}) == "tanh"; }

/// The second input times `activated`, which comes from the first.
Value gated_linear_unit(const NodeContext& node, Value activated) {
  const Value linear = with_shape(node.input(1), activated.shape(), "the linear input");
  return cast(activated * widened(linear), linear.dtype());
}

Value convert_geglu(const NodeContext& node) {
  return gated_linear_unit(node, gelu(widened(node.input(0)), is_approximate(node)));
}

Value convert_swiglu(const NodeContext& node) {
  return gated_linear_unit(node, swish(widened(node.input(0)), node.real("alpha", 1)));
}

Value convert_hard_sigmoid(const NodeContext& node) {
  return hard_sigmoid(node.input(0), node.real("alpha", 0.2F), node.real("beta", 0.5));
}

}  // namespace

void add_nn_activation_converters(ConverterTable& table) {
  using Node = const NodeContext&;
  table.add("GeGLU", 29, convert_geglu);
  table.add("Gelu", 20, [](Node node) { return gelu(node.input(0), is_approximate(node)); });
  table.add("HardSigmoid", 1, convert_hard_sigmoid);
  table.add("HardSwish", 14, [](Node node) { return hard_swish(node.input(0)); });
  table.add("Mish", 18, [](Node node) { return mish(node.input(0)); });
  table.add("SwiGLU", 28, convert_swiglu);
  table.add("Swish", 24, [](Node node) { return swish(node.input(0), node.real("alpha", 1)); });
}

}  // namespace ferrule::onnx
