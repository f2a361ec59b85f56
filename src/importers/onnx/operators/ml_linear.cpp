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

/// The sign of the one score decides. Without two labels, they are 0 and 1.
Values classify_by_sign(const NodeContext& node, Tensor labels, Value score) {
  const bool has_both_classes = labels.size() == 2;
  if (!has_both_classes) {
    labels = labels.dtype() == DType::String ? Tensor::of_strings({2}, {"0", "1"}) : Tensor::of_integers(Axes{0, 1});
  }
  const Value classes = ops::cast(ops::squeeze(score, {1}) > 0.0, DType::I64);
  return {ops::gather(ops::constant(node.graph(), labels), classes, 0),
          has_both_classes ? with_complement(node, score) : transformed_scores(node, score)};
}

Values convert_linear_classifier(const NodeContext& node) {
  const Tensor labels = strings_or_integers(node, "classlabels_strings", "classlabels_ints");
  const int64_t columns = node.has("intercepts") ? std::ssize(node.reals("intercepts")) : labels.size();
  const Value scores = linear_scores(node, columns);
  if (columns == 1) return classify_by_sign(node, labels, scores);
  if (labels.size() < columns) throw model_error("it has {} labels for {} classes", labels.size(), columns);
  return {ops::gather(ops::constant(node.graph(), labels), best_columns(scores), 0), transformed_scores(node, scores)};
}

}  // namespace

void add_ml_linear_converters(ConverterTable& table) {
  table.add(ml_domain, "LinearClassifier", 1, convert_linear_classifier);
  table.add(ml_domain, "LinearRegressor", 1, convert_linear_regressor);
}

}  // namespace ferrule::onnx
