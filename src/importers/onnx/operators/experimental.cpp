// The experimental operators that ONNX dropped in opset 10. Old exporters wrote them, and ONNX Runtime still runs them.

#include "importers/common/indexing.h"
#include "importers/onnx/operators/building_blocks.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

Value convert_crop(const NodeContext& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  const Axes border = node.integers("border");
  const Axes scale = node.integers("scale");
  if (border.size() != 4) throw model_error("`border` has {} entries, not 4", border.size());
  if (!scale.empty() && scale.size() != 2) throw model_error("`scale` has {} entries, not 2", scale.size());

  const auto cropped = [&](Value image, int64_t axis, const Dim& before, const Dim& after) {
    const Dim size = scale.empty() ? image.dim(axis) - before - after : Dim(scale[axis - 2]);
    return idioms::cropped(image, axis, before, size);
  };
  return cropped(cropped(x, 2, border[1], border[3]), 3, border[0], border[2]);
}

Value convert_image_scaler(const NodeContext& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  std::vector<Dim> numbers;
  for (const float number : node.reals("bias")) numbers.emplace_back(Scalar::of_real(x.dtype(), number));
  const Value scaled = x * node.real("scale", 1);
  if (numbers.empty()) return scaled;
  const Dim channels = std::ssize(numbers);
  const Value bias = along_axis(from_contents(node.graph(), x.dtype(), numbers, {std::ssize(numbers)}), 1, 4);
  return with_shape(scaled, {x.dim(0), channels, x.dim(2), x.dim(3)}, "the input") + bias;
}

Value convert_parametric_softplus(const NodeContext& node) {
  return node.real("alpha") * node.as("Softplus", 1, {node.input(0) * node.real("beta")}, {});
}

}  // namespace

void add_experimental_converters(ConverterTable& table) {
  using Node = const NodeContext&;
  table.add("Affine", 1, [](Node node) { return node.input(0) * node.real("alpha", 1) + node.real("beta", 0); });
  table.add("Crop", 1, convert_crop);
  table.add("DynamicSlice", 1, same_as("Slice", 10));
  table.add("ImageScaler", 1, convert_image_scaler);
  table.add("ParametricSoftplus", 1, convert_parametric_softplus);
  table.add("Scale", 1, [](Node node) { return node.input(0) * node.real("scale", 1); });
  table.add("ScaledTanh", 1, [](Node node) { return node.real("alpha") * tanh(node.input(0) * node.real("beta")); });
}

}  // namespace ferrule::onnx
