// The domain ai.onnx.ml: models that are not neural networks.

#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/strings.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

constexpr const char* domain = "ai.onnx.ml";

template <typename Number>
Value number_list(GraphBuilder& graph, DType dtype, const std::vector<Number>& numbers) {
  return ops::constant(graph, Tensor(dtype, {std::ssize(numbers)}, numbers.data(), nullptr).copy());
}

Value tensor_list(const NodeContext& node, std::string_view name) {
  const Tensor tensor = node.tensor(name);
  return ops::constant(node.graph(), tensor.reshaped({tensor.size()}));
}

Value convert_array_feature_extractor(const NodeContext& node) {
  const Value x = node.input(0).rank() == 1 ? ops::unsqueeze(node.input(0), {0}) : node.input(0);
  const Value indices = ops::reshape(node.input(1), {product(node.input(1).shape())});
  return ops::gather(x, ops::check_indices(indices, x.dim(-1)), -1);
}

Value convert_binarizer(const NodeContext& node) {
  const Value x = node.input(0);
  return ops::cast((is_float(x.dtype()) ? x : ops::cast(x, DType::F64)) > node.real("threshold", 0), x.dtype());
}

/// The "keys" or "values", from whichever attribute has them.
Value label_list(const NodeContext& node, const std::string& role) {
  if (node.has(role + "_tensor")) return tensor_list(node, role + "_tensor");
  if (node.has(role + "_strings")) return string_list(node.graph(), node.texts(role + "_strings"));
  if (node.has(role + "_floats")) return number_list(node.graph(), DType::F32, node.reals(role + "_floats"));
  if (node.has(role + "_int64s")) return number_list(node.graph(), DType::I64, node.integers(role + "_int64s"));
  throw model_error("it has no {}", role);
}

Value default_label(const NodeContext& node, DType dtype) {
  if (node.has("default_tensor")) return tensor_list(node, "default_tensor");
  if (dtype == DType::String) return string_list(node.graph(), {node.text("default_string", "_Unused")});
  const Scalar label = is_float(dtype) ? Scalar::of_real(dtype, node.real("default_float", -0.0))
                                       : Scalar::of_integer(dtype, node.integer("default_int64", -1));
  return ops::constant(node.graph(), Tensor::filled({1}, label));
}

Value convert_label_encoder(const NodeContext& node) {
  const Value keys = label_list(node, "keys");
  const Value values = ops::with_shape(label_list(node, "values"), keys.shape(), "the values");
  return ops::gather(ops::concat({values, default_label(node, values.dtype())}, 0), find_positions(keys, node.input(0)),
                     0);
}

}  // namespace

void add_classical_converters(ConverterTable& table) {
  table.add(domain, "ArrayFeatureExtractor", 1, convert_array_feature_extractor);
  table.add(domain, "Binarizer", 1, convert_binarizer);
  table.add(domain, "LabelEncoder", 2, convert_label_encoder);
}

}  // namespace ferrule::onnx
