#pragma once

#include "importers/common/common.h"
#include "importers/common/formulas.h"
#include "importers/onnx/converter_table.h"
#include "ops/nn/common.h"

/// The steps that several families of converters share.
namespace ferrule::onnx {

using idioms::floor_div;
using idioms::floor_mod;
using idioms::is_infinite;
using idioms::is_nan;
using idioms::positions;
using idioms::rounded_once;
using idioms::sizes_between;
using idioms::zero_of;

/// A tensor with one element, without its axes: exporters often write [1] for a scalar.
Value as_scalar(Value x);
/// As `ops::check_indices`, for indices that may not count from the end.
Value check_positions(Value indices, const Dim& size);

/// For an operator that is one of the default domain under another name.
Converter same_as(const char* op, int64_t opset);
void refuse_if(bool is_used, std::string_view feature);

/// A list of integers that later opsets take as an input, as that input.
Value list_attribute(const NodeContext& node, std::string_view name);

/// The axes of an operator that had them as an attribute until `first_opset_with_input`, and since then as its input at
/// `position`. Nothing if they are left out.
std::optional<Axes> axes_of(const NodeContext& node, size_t position, int64_t first_opset_with_input);

}  // namespace ferrule::onnx
