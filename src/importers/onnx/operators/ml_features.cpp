// The operators of ai.onnx.ml that prepare numeric features.

#include <cmath>
#include <limits>

#include "importers/onnx/operators/ml_common.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

Value convert_array_feature_extractor(const NodeContext& node) {
  const Value x = node.input(0).rank() == 1 ? ops::unsqueeze(node.input(0), {0}) : node.input(0);
  const Value indices = ops::reshape(node.input(1), {product(node.input(1).shape())});
  return ops::gather(x, ops::check_indices(indices, x.dim(-1)), -1);
}

Value convert_binarizer(const NodeContext& node) {
  const Value x = node.input(0);
  return ops::cast((is_float(x.dtype()) ? x : ops::cast(x, DType::F64)) > node.real("threshold", 0), x.dtype());
}

/// One number for each of the features on the last axis of `x`, or one for all, in the type of `x`.
Value for_each_feature(Value x, const Tensor& numbers, std::string_view name) {
  if (x.rank() == 0) throw model_error("its input has no axis of features");
  const Value vector = ops::cast(ops::constant(x.builder(), numbers), x.dtype());
  return numbers.size() == 1 ? vector : ops::with_shape(vector, {x.dim(-1)}, name);
}

Value convert_scaler(const NodeContext& node) {
  Value x = ops::cast(node.input(0), node.input(0).dtype() == DType::F64 ? DType::F64 : DType::F32);
  if (node.has("offset")) x = x - for_each_feature(x, float_attribute(node, "offset"), "the offsets");
  if (node.has("scale")) x = x * for_each_feature(x, float_attribute(node, "scale"), "the scales");
  return ops::cast(x, DType::F32);
}

Value convert_imputer(const NodeContext& node) {
  const Value x = node.input(0);
  const char* name = is_float(x.dtype()) ? "imputed_value_floats" : "imputed_value_int64s";
  if (!node.has(name)) throw model_error("for an input of {} it needs {}", long_name_of(x.dtype()), name);
  if (is_float(x.dtype())) {
    const double missing = node.real("replaced_value_float", 0);
    return ops::select(std::isnan(missing) ? is_nan(x) : ops::equal(x, missing),
                       for_each_feature(x, float_attribute(node, name), name), x);
  }
  const Value missing = ops::size_value(node.graph(), node.integer("replaced_value_int64", 0));
  return ops::select(ops::equal(ops::cast(x, DType::I64), missing),
                     for_each_feature(x, Tensor::of_integers(node.integers(name)), name), x);
}

Value norms_of_rows(Value rows, std::string_view norm) {
  if (norm == "L1") return ops::reduce_sum(ops::abs(rows), {1});
  if (norm == "L2") return ops::sqrt(ops::reduce_sum(rows * rows, {1}));
  // The maximum keeps its sign, and passes over NaNs.
  return ops::reduce_max(ops::select(is_nan(rows), std::numeric_limits<float>::lowest(), rows), {1});
}

Value convert_feature_normalizer(const NodeContext& node) {
  const Value rows = feature_rows(node.input(0));
  const Value norms = norms_of_rows(rows, node.choice("norm", {"MAX", "L1", "L2"}));
  return ops::reshape(rows / ops::select(ops::equal(norms, 0.0), 1.0, norms), node.input(0).shape());
}

/// Each input is cut, or filled up with zeros, to its width.
Value convert_feature_vectorizer(const NodeContext& node) {
  const std::vector<int64_t> widths = node.integers("inputdimensions");
  Values parts = node.inputs();
  if (widths.size() != parts.size()) throw model_error("inputdimensions needs an entry for each input");
  for (size_t i = 0; i < parts.size(); ++i) {
    if (widths[i] < 0) throw model_error("inputdimensions has the negative entry {}", widths[i]);
    const Value rows = feature_rows(parts[i].rank() > 2 ? ops::merge_trailing_axes(parts[i], 1) : parts[i]);
    parts[i] = ops::pad(rows, {0, 0}, {0, widths[i] - rows.dim(1)}, ops::scalar_like(rows, 0));
  }
  return ops::concat(parts, 1);
}

}  // namespace

void add_ml_feature_converters(ConverterTable& table) {
  table.add(ml_domain, "ArrayFeatureExtractor", 1, convert_array_feature_extractor);
  table.add(ml_domain, "Binarizer", 1, convert_binarizer);
  table.add(ml_domain, "FeatureVectorizer", 1, convert_feature_vectorizer);
  table.add(ml_domain, "Imputer", 1, convert_imputer);
  table.add(ml_domain, "Normalizer", 1, convert_feature_normalizer);
  table.add(ml_domain, "Scaler", 1, convert_scaler);
}

}  // namespace ferrule::onnx
