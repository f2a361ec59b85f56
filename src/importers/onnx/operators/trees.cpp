// The tree ensembles of ai.onnx.ml.

#include <algorithm>
#include <cmath>

#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/operators/tree_attributes.h"
#include "importers/onnx/operators/tree_tables.h"
#include "ops/indexing.h"

namespace ferrule::onnx {
namespace {

/// In the order of TreeEnsemble's integer attribute.
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

/// The input as a matrix of the type that thresholds are compared in and weights are summed in. As in ONNX Runtime,
/// integers are compared as float32. Float64 attributes keep their precision whatever the input is.
Value tree_input(const NodeContext& node, std::initializer_list<std::string_view> tensor_attributes) {
  const Value x = node.input(0);
  const auto is_double = [&](std::string_view name) {
    return node.has(name) && node.tensor(name).dtype() == DType::F64;
  };
  return feature_rows(
      x, x.dtype() == DType::F64 || std::ranges::any_of(tensor_attributes, is_double) ? DType::F64 : DType::F32);
}

/// A target that gets no votes is 0.
Value aggregate_votes(const Trees& trees, Aggregate aggregate, Value x) {
  using loop::Operation;
  if (aggregate == Aggregate::Min || aggregate == Aggregate::Max) {
    const Value extremes = combine_votes(trees, aggregate == Aggregate::Min ? Operation::Min : Operation::Max, x);
    const Value is_voted_for = has_votes(trees, x);
    return is_voted_for ? ops::select(is_voted_for, extremes, 0.0) : extremes;
  }
  const Value sums = combine_votes(trees, Operation::Add, x);
  return aggregate == Aggregate::Sum ? sums : sums / static_cast<double>(trees.roots.size());
}

/// `base_values` is empty, or has one for each column.
Value add_base_values(Value scores, std::span<const double> base_values) {
  if (base_values.empty()) return scores;
  if (!scores.dim(1).is(std::ssize(base_values))) {
    throw model_error("base_values has {} entries, and needs one for each target or class", base_values.size());
  }
  const Tensor list(DType::F64, {std::ssize(base_values)}, base_values.data(), nullptr);
  return scores + ops::cast(ops::constant(scores.builder(), list.copy()), scores.dtype());
}

struct Classification {
  Value position;  ///< Of each row's label.
  Value scores;
};

Classification classify_by_highest_score(const Trees& trees, std::span<const double> base_values,
                                         PostTransform transform, Value x) {
  const Value scores = add_base_values(aggregate_votes(trees, Aggregate::Sum, x), base_values);
  // A class with neither a vote nor a base value does not win with its score of 0.
  const Value is_candidate = base_values.empty() ? has_votes(trees, x) : Value();
  const Value ranked = is_candidate ? ops::select(is_candidate, scores, -HUGE_VAL) : scores;
  return {best_columns(ranked), post_transform(transform, ops::cast(scores, DType::F32))};
}

/// Exporters give two classes one score, which is the second one's although the votes name the first.
Value both_scores(Value score, bool is_probability, PostTransform transform) {
  const bool is_logistic = transform == PostTransform::Logistic;
  const Value other = is_probability && !is_logistic ? 1.0 - score : -score;
  const Value scores = ops::cast(ops::concat({other, score}, 1), DType::F32);
  return is_logistic || transform == PostTransform::Probit ? post_transform(transform, scores) : scores;
}

/// ONNX says nothing of two classes, so these are ONNX Runtime's rules. One score decides the label.
Classification classify_binary(Trees trees, std::span<const double> base_values, PostTransform transform, Value x) {
  if (base_values.size() > 2) throw model_error("base_values has {} entries for two classes", base_values.size());
  const auto is_named = [&](int32_t target) { return std::ranges::count(trees.votes, target, &Vote::target) > 0; };
  const bool names_first = is_named(0);
  const bool names_second = is_named(1);
  const bool is_probability = names_first != names_second &&
                              std::ranges::none_of(trees.votes, [](const Vote& vote) { return vote.weight < 0; });
  const auto decide = [&](Value score) { return ops::cast(score > (is_probability ? 0.5 : 0.0), DType::I64); };
  const auto plus_base = [&](Value score, size_t i) { return i < base_values.size() ? score + base_values[i] : score; };
  const auto transformed = [&](Value first, Value second) {
    return post_transform(transform, ops::cast(ops::concat({first, second}, 1), DType::F32));
  };

  if (!names_second && base_values.size() < 2) {
    trees.targets = 1;
    const Value score = plus_base(aggregate_votes(trees, Aggregate::Sum, x), 0);
    return {decide(score), both_scores(score, is_probability, transform)};
  }
  const Value sums = aggregate_votes(trees, Aggregate::Sum, x);
  Value first = ops::slice_axis(sums, 1, 0, 1);
  Value second = ops::slice_axis(sums, 1, 1, 1);
  if (!names_second) return {decide(plus_base(first, 0)), transformed(plus_base(first, 0), second)};
  if (!names_first) {
    second = plus_base(second, 1);
  } else if (base_values.size() == 2) {
    second = plus_base(first, 1);
    first = -second;
  } else {
    first = plus_base(first, 0);
  }
  return {decide(second), transformed(first, second)};
}

Values convert_tree_classifier(const NodeContext& node) {
  const Value x = tree_input(node, {"nodes_values_as_tensor", "class_weights_as_tensor", "base_values_as_tensor"});
  const Tensor labels = strings_or_integers(node, "classlabels_strings", "classlabels_int64s");
  Trees trees = read_trees_by_id(node, "class", labels.size());
  const std::vector<double> base_values = reals_or_tensor(node, "base_values");
  const auto [position, scores] = trees.targets == 2
                                      ? classify_binary(std::move(trees), base_values, post_transform_of(node), x)
                                      : classify_by_highest_score(trees, base_values, post_transform_of(node), x);
  return {ops::gather(ops::constant(node.graph(), labels), ops::reshape(position, {x.dim(0)}), 0), scores};
}

Value convert_tree_regressor(const NodeContext& node) {
  const Value x = tree_input(node, {"nodes_values_as_tensor", "target_weights_as_tensor", "base_values_as_tensor"});
  const std::string function = node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Aggregate aggregate = function == "SUM"       ? Aggregate::Sum
                              : function == "AVERAGE" ? Aggregate::Average
                              : function == "MIN"     ? Aggregate::Min
                                                      : Aggregate::Max;
  const Value votes = aggregate_votes(read_trees_by_id(node, "target", node.integer("n_targets")), aggregate, x);
  const Value scores = add_base_values(votes, reals_or_tensor(node, "base_values"));
  return post_transform(post_transform_of(node), ops::cast(scores, DType::F32));
}

/// An integer attribute that stands for one of the enumerators up to `last`.
template <typename Enum>
Enum enumerator(const NodeContext& node, std::string_view name, Enum fallback, Enum last) {
  const int64_t number = node.integer(name, static_cast<int64_t>(fallback));
  if (number < 0 || number > static_cast<int64_t>(last)) throw model_error("there is no {} {}", name, number);
  return static_cast<Enum>(number);
}

Value convert_tree_ensemble(const NodeContext& node) {
  ops::require_float(node.input(0), "the input");
  const Value x = tree_input(node, {"nodes_splits", "membership_values", "leaf_weights"});
  const Aggregate aggregate = enumerator(node, "aggregate_function", Aggregate::Sum, Aggregate::Max);
  const PostTransform transform = enumerator(node, "post_transform", PostTransform::None, PostTransform::Probit);
  const Value scores = aggregate_votes(read_trees_by_position(node), aggregate, x);
  return ops::cast(post_transform(transform, scores), node.input(0).dtype());
}

}  // namespace

void add_tree_converters(ConverterTable& table) {
  table.add(ml_domain, "TreeEnsemble", 5, convert_tree_ensemble);
  table.add(ml_domain, "TreeEnsembleClassifier", 1, convert_tree_classifier);
  table.add(ml_domain, "TreeEnsembleRegressor", 1, convert_tree_regressor);
}

}  // namespace ferrule::onnx
