#include "importers/onnx/operators/ml_common.h"

#include <cmath>

#include "importers/common/idioms.h"

namespace ferrule::onnx {

Tensor float_attribute(const NodeContext& node, std::string_view name) {
  const std::vector<float> numbers = node.reals(name);
  return Tensor(DType::F32, {std::ssize(numbers)}, numbers.data(), nullptr).copy();
}

Tensor string_attribute(const NodeContext& node, std::string_view name) {
  std::vector<std::string> strings = node.texts(name);
  const int64_t count = std::ssize(strings);
  return Tensor::of_strings({count}, std::move(strings));
}

Tensor strings_or_integers(const NodeContext& node, std::string_view strings, std::string_view integers) {
  const Tensor texts = string_attribute(node, strings);
  const Tensor numbers = Tensor::of_integers(node.integers(integers));
  if ((texts.size() > 0) == (numbers.size() > 0)) throw model_error("it needs either {} or {}", strings, integers);
  return texts.size() > 0 ? texts : numbers;
}

Value matrix_attribute(const NodeContext& node, std::string_view name, int64_t rows) {
  const Tensor numbers = float_attribute(node, name);
  if (rows <= 0 || numbers.size() == 0 || numbers.size() % rows != 0) {
    throw model_error("its {} {} do not make {} rows", numbers.size(), name, rows);
  }
  return ops::constant(node.graph(), numbers.reshaped({rows, numbers.size() / rows}));
}

Tensor picked(const Tensor& vector, std::span<const int64_t> positions) {
  const Tensor result = Tensor::allocate(vector.dtype(), {std::ssize(positions)});
  const size_t bytes = bytes_of(vector.dtype());
  for (size_t i = 0; i < positions.size(); ++i) {
    std::memcpy(result.mutable_data() + i * bytes, vector.data() + positions[i] * bytes, bytes);
  }
  return result.copy();  // So that it owns its strings.
}

Value feature_rows(Value x, DType dtype) {
  if (x.dtype() == DType::String || (x.rank() != 1 && x.rank() != 2)) {
    throw model_error("it needs a vector or a matrix of numbers, not {}", to_string(x.type()));
  }
  return ops::cast(x.rank() == 1 ? ops::unsqueeze(x, {0}) : x, dtype);
}

Value feature_rows(Value x, Value weights) {
  x = feature_rows(x);
  return ops::with_shape(x, {x.dim(0), weights.dim(1)}, "the input");
}

Value best_columns(Value scores) {
  const Value for_nan = ops::select(ops::equal(positions(scores, 1), 0), ops::scalar_like(scores, INFINITY), -INFINITY);
  return ops::squeeze(idioms::position_of(loop::Operation::Max, ops::select(is_nan(scores), for_nan, scores), 1), {1});
}

Value transformed_scores(const NodeContext& node, Value scores) {
  const PostTransform transform = post_transform_of(node);
  return scores.dim(1).is(1) && transform != PostTransform::Probit ? scores : post_transform(transform, scores);
}

Value with_complement(const NodeContext& node, Value score) {
  if (post_transform_of(node) == PostTransform::Logistic) return ops::sigmoid(ops::concat({-score, score}, 1));
  return ops::concat({transformed_scores(node, 1.0 - score), transformed_scores(node, score)}, 1);
}

}  // namespace ferrule::onnx
