#include "importers/common/idioms.h"
#include "importers/onnx/converter_table.h"
#include "ops/library.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

Values convert_top_k(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", -1);
  const Dim k = node.opset() < 10 ? Dim(node.integer("k")) : node.size(node.input(1), {0, loop::max_size});
  return idioms::top_k(x, k, axis, node.flag("largest", true));
}

Values convert_unique(const NodeContext& node) {
  const Value x = node.has("axis") ? node.input(0) : ops::reshape(node.input(0), {product(node.input(0).shape())});
  return idioms::unique(x, node.integer("axis", 0), node.flag("sorted", true));
}

Value convert_non_max_suppression(const NodeContext& node) {
  ops::require_rank(node.input(1), 3, "the scores");
  const Value scores = ops::cast(node.input(1), DType::F32);
  const Value boxes =
      ops::with_shape(ops::cast(node.input(0), DType::F32), {scores.dim(0), scores.dim(2), 4}, "the boxes");
  const auto threshold = [&](size_t position, double fallback) {
    const Value given = node.optional_input(position);
    return given ? ops::reshape(ops::cast(given, DType::F32), {}) : ops::scalar_like(scores, fallback);
  };
  const Dim limit = node.optional_input(2) ? node.size(node.input(2)) : Dim(0);
  const Values inputs = {boxes, scores, threshold(3, 0), threshold(4, std::numeric_limits<double>::quiet_NaN())};
  return ops::call_library(node.graph(), "library.non_max_suppression", inputs, {limit, node.flag("center_point_box")},
                           {DType::I64, {Dim(), 3}});
}

}  // namespace

void add_sorting_converters(ConverterTable& table) {
  table.add("NonMaxSuppression", 10, convert_non_max_suppression);
  table.add("TopK", 1, convert_top_k);
  table.add("Unique", 11, convert_unique);
}

}  // namespace ferrule::onnx
