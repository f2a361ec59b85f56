// The tree ensembles of ai.onnx.ml.

#include <algorithm>
#include <cmath>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/post_transform.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

template <typename Number>
Value tree_list(GraphBuilder& graph, DType dtype, const std::vector<Number>& numbers) {
  return ops::constant(graph, Tensor(dtype, {std::ssize(numbers)}, numbers.data(), nullptr).copy());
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
  return {tree_list(node.graph(), DType::I64, table), tree_list(node.graph(), DType::F64, values)};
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

Value convert_tree_ensemble(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value x = node.input(0);
  ops::require_rank(x, 2, "the input");
  const Value roots = tree_list(graph, DType::I64, node.integers("tree_roots"));
  const Values table = decision_table(node);
  const Value weights = ops::cast(ops::constant(graph, node.tensor("leaf_weights")), DType::F64);
  const Value targets =
      ops::with_shape(tree_list(graph, DType::I64, node.integers("leaf_targetids")), weights.shape(), "leaf_targetids");
  const Shape shape = simplified({x.dim(0), node.integer("n_targets")});

  const Value found =
      ops::call_library(graph, "library.find_leaves", {ops::cast(x, DType::F64), roots, table[0], table[1]}, {},
                        {DType::I64, {x.dim(0), roots.dim(0)}});
  const Value leaves = ops::check_indices(found, weights.dim(0));
  const Value scores = aggregate(node, ops::gather(weights, leaves, 0),
                                 ops::check_indices(ops::gather(targets, leaves, 0), shape[1]), shape);
  return ops::cast(post_transform(static_cast<PostTransform>(node.integer("post_transform", 0)), scores), x.dtype());
}

}  // namespace

void add_tree_converters(ConverterTable& table) { table.add("ai.onnx.ml", "TreeEnsemble", 5, convert_tree_ensemble); }

}  // namespace ferrule::onnx
