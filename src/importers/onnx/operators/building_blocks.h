#pragma once

#include "importers/common/common.h"
#include "importers/onnx/converter_table.h"
#include "ops/nn/common.h"

/// The steps that several families of converters share.
namespace ferrule::onnx {

/// A scalar that is zero, false or the empty string.
Value zero_of(GraphBuilder& graph, DType dtype);
/// A tensor with one element, without its axes: exporters often write [1] for a scalar.
Value as_scalar(Value x);
/// Each element's index along one axis, in a shape that broadcasts against `x`.
Value positions(Value x, int64_t axis);
/// The sizes of the axes from `begin` to just before `end`.
Shape sizes_between(Value x, int64_t begin, int64_t end);
/// As `ops::check_indices`, for indices that may not count from the end.
Value check_positions(Value indices, const Dim& size);
Value is_nan(Value x);
Value is_infinite(Value x);
Value floor_div(Value a, Value b);
Value floor_mod(Value a, Value b);

/// `formula` of a narrow float, worked out in float32 and rounded once.
Value rounded_once(Value x, FunctionRef<Value(Value)> formula);

/// For an operator that is one of the default domain under another name.
Converter same_as(const char* op, int64_t opset);
void refuse_if(bool is_used, std::string_view feature);

/// A list of integers that later opsets take as an input, as that input.
Value list_attribute(const NodeContext& node, std::string_view name);

/// The axes of an operator that had them as an attribute until `first_opset_with_input`, and since then as its input at
/// `position`. Nothing if they are left out.
std::optional<Axes> axes_of(const NodeContext& node, size_t position, int64_t first_opset_with_input);

}  // namespace ferrule::onnx
