// The linear models of ai.onnx.ml.

#include "importers/onnx/operators/ml_common.h"
#include "ops/indexing.h"
#include "ops/matmul.h"

namespace ferrule::onnx {
namespace {

/// Intercepts of any other number are ignored, as in ONNX Runtime: exporters write a single zero for none.
Value linear_scores(const NodeContext& node, int64_t targets) {
  const Value weights = matrix_attribute(node, "coefficients", targets);
  const Tensor intercepts = float_attribute(node, "intercepts");
  const Value bias = intercepts.size() == targets ? ops::constant(node.graph(), intercepts) : Value();
  return ops::contract("nf,tf->nt", feature_rows(node.input(0), weights), weights, bias);
}

Value convert_linear_regressor(const NodeContext& node) {
  return transformed_scores(node, linear_scores(node, node.integer("targets", 1)));
}

Values convert_linear_classifier(const NodeContext& node) {
  const Tensor labels = strings_or_integers(node, "classlabels_strings", "classlabels_ints");
  const int64_t columns = node.has("intercepts") ? std::ssize(node.reals("intercepts")) : labels.size();
  const Value scores = linear_scores(node, columns);
  if (labels.size() < std::max<int64_t>(columns, 2)) {
    throw model_error("it has {} labels for {} classes", labels.size(), std::max<int64_t>(columns, 2));
  }
  // With one score, its sign decides.
  const Value winners = columns == 1 ? ops::cast(ops::squeeze(scores, {1}) > 0.0, DType::I64) : best_columns(scores);
  return {ops::gather(ops::constant(node.graph(), labels), winners, 0),
          columns == 1 ? with_complement(node, scores) : transformed_scores(node, scores)};
}

}  // namespace

void add_ml_linear_converters(ConverterTable& table) {
  table.add(ml_domain, "LinearClassifier", 1, convert_linear_classifier);
  table.add(ml_domain, "LinearRegressor", 1, convert_linear_regressor);
}

}  // namespace ferrule::onnx
