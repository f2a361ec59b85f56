#include "importers/onnx/operators/building_blocks.h"

#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::onnx {

Value as_scalar(Value x) {
  if (const auto count = product(x.shape()).integer(); count && count != 1) {
    throw model_error("it expects a scalar, not {}", to_string(x.type()));
  }
  return ops::reshape(x, {});
}

Value check_positions(Value indices, const Dim& size) {
  const Value lowest = ops::reduce_min(ops::cast(indices, DType::I64), all_axes(indices.rank()));
  const Dim index = ops::read_sizes(lowest).front();
  return ops::check_indices(ops::require(indices, index >= 0, "the index {} is negative", {index}), size);
}

Converter same_as(const char* op, int64_t opset) {
  return [=](const NodeContext& node) { return node.all_as(op, opset, node.items(), node.attributes()); };
}

void refuse_if(bool is_used, std::string_view feature) {
  if (is_used) throw unsupported_error("{} is not supported", feature).with_help("export the model without it");
}

Value list_attribute(const NodeContext& node, std::string_view name) {
  if (!node.has(name)) throw model_error("it needs the attribute \"{}\"", name);
  return ops::constant(node.graph(), Tensor::of_integers(node.integers(name)));
}

std::optional<Axes> axes_of(const NodeContext& node, size_t position, int64_t first_opset_with_input) {
  if (node.opset() < first_opset_with_input) {
    return node.has("axes") ? std::optional(node.integers("axes")) : std::nullopt;
  }
  const Value axes = node.optional_input(position);
  if (!axes) return std::nullopt;
  return product(axes.shape()).is(0) ? Axes() : node.known_integers(axes, "the axes");
}

}  // namespace ferrule::onnx
