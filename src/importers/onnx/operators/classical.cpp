// The domain ai.onnx.ml: models that are not neural networks.

#include <algorithm>
#include <cmath>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/strings.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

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

std::vector<double> numbers_in(const Tensor& tensor) {
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.at(i).real();
  return numbers;
}

/// The table and the values that "library.find_leaves" takes.
Values decision_table(const NodeContext& node) {
  constexpr int64_t membership_test = 6;
  const Tensor modes = node.tensor("nodes_modes");
  const auto column = [&](std::string_view name, std::vector<int64_t> fallback = {}) {
    std::vector<int64_t> numbers = node.integers(name, std::move(fallback));
    if (std::ssize(numbers) != modes.size()) throw model_error("{} needs an entry for each node", name);
    return numbers;
  };
  const auto children = [&](std::string_view positions, std::string_view are_leaves) {
    std::vector<int64_t> numbers = column(positions);
    std::ranges::transform(numbers, column(are_leaves), numbers.begin(),
                           [](int64_t position, int64_t is_leaf) { return is_leaf != 0 ? ~position : position; });
    return numbers;
  };
  const auto features = column("nodes_featureids");
  const auto is_true_for_nan = column("nodes_missing_value_tracks_true", std::vector<int64_t>(modes.size()));
  const auto true_children = children("nodes_truenodeids", "nodes_trueleafs");
  const auto false_children = children("nodes_falsenodeids", "nodes_falseleafs");

  // The thresholds, and then the sets of members, each of which ends with a NaN.
  std::vector<double> values = numbers_in(node.tensor("nodes_splits"));
  if (std::ssize(values) != modes.size()) throw model_error("nodes_splits needs an entry for each node");
  if (node.has("membership_values")) {
    std::ranges::copy(numbers_in(node.tensor("membership_values")), std::back_inserter(values));
  }
  std::vector<int64_t> table;
  for (int64_t i = 0, next_set = modes.size(); i < modes.size(); ++i) {
    const int64_t test = modes.at(i).integer();
    int64_t first = i;
    int64_t count = 1;
    if (test == membership_test) {
      first = std::min(next_set, std::ssize(values));
      count = std::find_if(values.begin() + first, values.end(), [](double x) { return std::isnan(x); }) -
              values.begin() - first;
      next_set = first + count + 1;
    }
    table.insert(table.end(),
                 {features[i], test, first, count, is_true_for_nan[i], true_children[i], false_children[i]});
  }
  return {number_list(node.graph(), DType::I64, table), number_list(node.graph(), DType::F64, values)};
}

/// Combines, in each row, the weights that go to each target. One that gets none is 0.
Value aggregate(const NodeContext& node, Value weights, Value targets, const Shape& shape) {
  const auto combined = [&](Value updates, double start, std::string combine) {
    return ops::scatter(ops::broadcast(ops::scalar_like(weights, start), shape), targets, updates, 1,
                        std::move(combine));
  };
  const auto if_reached = [&](Value x) {
    return ops::select(combined(ops::broadcast(ops::scalar_like(x, 1), weights.shape()), 0, "add") > 0.0, x, 0.0);
  };
  switch (const int64_t function = node.integer("aggregate_function", 1)) {
    case 0: return combined(weights, 0, "add") / ops::size_like(weights, weights.dim(1));
    case 1: return combined(weights, 0, "add");
    case 2: return if_reached(combined(weights, HUGE_VAL, "min"));
    case 3: return if_reached(combined(weights, -HUGE_VAL, "max"));
    default: throw model_error("there is no aggregate function {}", function);
  }
}

Value post_transform(const NodeContext& node, Value scores) {
  const auto normalised = [](Value x) { return x / ops::reduce_sum(x, {1}); };
  const auto powers = [&] { return ops::exp(scores - ops::reduce_max(scores, {1})); };
  switch (const int64_t transform = node.integer("post_transform", 0)) {
    case 0: return scores;
    case 1: return normalised(powers());
    case 2: return ops::sigmoid(scores);
    case 3: return normalised(ops::select(ops::equal(scores, 0.0), 0.0, powers()));
    default: throw unsupported_error("the post transform {} is not supported", transform);
  }
}

Value convert_tree_ensemble(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value x = node.input(0);
  ops::require_rank(x, 2, "the input");
  const Value roots = number_list(graph, DType::I64, node.integers("tree_roots"));
  const Values table = decision_table(node);
  const Value weights = ops::cast(tensor_list(node, "leaf_weights"), DType::F64);
  const Value targets = ops::with_shape(number_list(graph, DType::I64, node.integers("leaf_targetids")),
                                        weights.shape(), "leaf_targetids");
  const Shape shape = simplified({x.dim(0), node.integer("n_targets")});

  const Value found =
      ops::call_library(graph, "library.find_leaves", {ops::cast(x, DType::F64), roots, table[0], table[1]}, {},
                        {DType::I64, {x.dim(0), roots.dim(0)}});
  const Value leaves = ops::check_indices(found, weights.dim(0));
  const Value scores = aggregate(node, ops::gather(weights, leaves, 0),
                                 ops::check_indices(ops::gather(targets, leaves, 0), shape[1]), shape);
  return ops::cast(post_transform(node, scores), x.dtype());
}

}  // namespace

void add_classical_converters(ConverterTable& table) {
  table.add(domain, "ArrayFeatureExtractor", 1, convert_array_feature_extractor);
  table.add(domain, "Binarizer", 1, convert_binarizer);
  table.add(domain, "LabelEncoder", 2, convert_label_encoder);
  table.add(domain, "TreeEnsemble", 5, convert_tree_ensemble);
}

}  // namespace ferrule::onnx
