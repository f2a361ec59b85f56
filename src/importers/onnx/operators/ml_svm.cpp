// Support vector machines, and the distances that they share with nearest neighbours.

#include <algorithm>
#include <numeric>

#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/operators/pairwise_coupling.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

/// From each row of `x` to each row of `y`. Expanding the square would make this a matmul, but it then cancels for
/// points that are close, which are the ones that matter.
Value squared_distances(Value x, Value y) {
  const Value differences = ops::unsqueeze(x, {2}) - ops::transpose(y, {1, 0});
  return ops::squeeze(ops::reduce_sum(differences * differences, {1}), {1});
}

Value convert_distances(const NodeContext& node) {
  const Value y = node.input(1);
  ops::require_rank(node.input(0), 2, "the first input");
  ops::require_rank(y, 2, "the second input");
  const Value squares =
      squared_distances(ops::with_shape(node.input(0), {node.input(0).dim(0), y.dim(1)}, "the first input"), y);
  return node.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? ops::sqrt(squares) : squares;
}

/// The kernel function of each row of `x` and each support vector.
Value kernel_values(const NodeContext& node, std::string_view kernel, Value x, Value vectors) {
  std::vector<float> parameters = node.reals("kernel_params");
  if (!parameters.empty() && parameters.size() < 3) throw model_error("kernel_params must be gamma, coef0 and degree");
  parameters.resize(3);
  const double gamma = parameters[0];
  const double degree = parameters[2];
  if (kernel == "RBF") return ops::exp(-gamma * squared_distances(x, vectors));
  const Value base = gamma * ops::contract("nf,vf->nv", x, vectors) + parameters[1];
  if (kernel == "SIGMOID") return ops::tanh(base);
  return degree == 2 ? base * base : degree == 3 ? base * base * base : ops::pow(base, degree);
}

/// Applies `weigh`, a linear function of the columns of a matrix, to the kernel values of `count` support vectors.
Value weighted_kernels(const NodeContext& node, int64_t count, FunctionRef<Value(Value)> weigh) {
  const Value vectors = matrix_attribute(node, "support_vectors", count);
  const Value x = feature_rows(node.input(0), vectors);
  const std::string kernel = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel != "LINEAR") return weigh(kernel_values(node, kernel, x, vectors));
  // The vectors fold into a weight for each feature. That sum cancels heavily, so it is taken in float64.
  return ops::matmul(x, ops::cast(weigh(ops::cast(ops::transpose(vectors, {1, 0}), DType::F64)), DType::F32));
}

/// A sum of the columns of `kernels` for each row of `coefficients`.
Value weighted_sums(Value kernels, Value coefficients) {
  return ops::contract("nv,cv->nc", kernels, ops::cast(coefficients, kernels.dtype()));
}

/// The first `count` numbers of a list.
Value leading_floats(const NodeContext& node, std::string_view name, int64_t count) {
  const Tensor numbers = float_attribute(node, name);
  if (numbers.size() < count) throw model_error("{} has {} entries, and needs {}", name, numbers.size(), count);
  return ops::slice_axis(ops::constant(node.graph(), numbers), 0, 0, count);
}

/// For a model with no support vectors, whose coefficients apply to the features themselves.
Value primal_scores(const NodeContext& node, int64_t classes) {
  const Value weights = matrix_attribute(node, "coefficients", classes);
  return ops::contract("nf,cf->nc", feature_rows(node.input(0), weights), weights) + leading_floats(node, "rho", 1);
}

/// ONNX Runtime ignores the post-transform here.
Value convert_svm_regressor(const NodeContext& node) {
  const int64_t count = node.integer("n_supports", 0);
  const auto weigh = [&](Value kernels) {
    return weighted_sums(kernels, ops::unsqueeze(leading_floats(node, "coefficients", count), {0}));
  };
  const Value score =
      count > 0 ? weighted_kernels(node, count, weigh) + leading_floats(node, "rho", 1) : primal_scores(node, 1);
  return node.flag("one_class") ? ops::select(score > 0.0, ops::scalar_like(score, 1), -1.0) : score;
}

/// The pairs of classes i < j, in LIBSVM's order. Each has a classifier, whose score is positive for i.
class ClassPairs {
 public:
  static constexpr int64_t max_classes = 1024;

  ClassPairs(GraphBuilder& graph, int64_t classes) : graph_(graph), classes_(classes), numbers_(classes * classes) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        numbers_[i * classes + j] = numbers_[j * classes + i] = count();
        firsts_.push_back(i * (classes - 1) + j - 1);
        seconds_.push_back(j * (classes - 1) + i);
      }
    }
  }

  int64_t count() const { return std::ssize(firsts_); }

  /// Adds up, for each pair, the columns of `shares` that its two classes have for each other. Each class has a column
  /// for every class but itself.
  Value sum_shares(Value shares) const {
    return ops::gather(shares, indices(firsts_), 1) + ops::gather(shares, indices(seconds_), 1);
  }

  /// Lays [rows, pairs] out as [classes, classes, rows]: `x` above the diagonal, 1 - `x` below it, and zeros on it.
  Value spread(Value x) const {
    x = ops::gather(ops::transpose(x, {1, 0}), ops::reshape(indices(numbers_), {classes_, classes_}), 0);
    const Value i = positions(x, 0);
    const Value j = positions(x, 1);
    return ops::select(i < j, x, ops::select(i > j, 1.0 - x, 0.0));
  }

 private:
  Value indices(const std::vector<int64_t>& numbers) const {
    return ops::constant(graph_, Tensor::of_integers(numbers));
  }

  GraphBuilder& graph_;
  int64_t classes_;
  std::vector<int64_t> numbers_;
  std::vector<int64_t> firsts_;
  std::vector<int64_t> seconds_;
};

/// The support vectors of a class have a row of coefficients for each other class.
Value pair_scores(const NodeContext& node, const std::vector<int64_t>& counts, const ClassPairs& pairs) {
  const Value coefficients = matrix_attribute(node, "coefficients", std::ssize(counts) - 1);
  const int64_t total = *coefficients.dim(1).integer();
  const auto is_in_range = [&](int64_t count) { return count >= 0 && count <= total; };
  if (!std::ranges::all_of(counts, is_in_range) || std::reduce(counts.begin(), counts.end()) != total) {
    throw model_error("vectors_per_class does not add up to the {} support vectors that have coefficients", total);
  }
  const auto weigh = [&](Value kernels) {
    Values shares;
    for (int64_t first = 0; const int64_t count : counts) {
      shares.push_back(
          weighted_sums(ops::slice_axis(kernels, 1, first, count), ops::slice_axis(coefficients, 1, first, count)));
      first += count;
    }
    return pairs.sum_shares(ops::concat(shares, 1));
  };
  return weighted_kernels(node, total, weigh) + leading_floats(node, "rho", pairs.count());
}

/// Platt's scaling gives each pair's probability.
Value class_probabilities(const NodeContext& node, Value scores, const ClassPairs& pairs) {
  constexpr float least = 1e-7F;
  const Value logits =
      scores * leading_floats(node, "prob_a", pairs.count()) + leading_floats(node, "prob_b", pairs.count());
  return ops::transpose(couple_pairwise(pairs.spread(ops::clamp(ops::sigmoid(-logits), least, 1 - least))), {1, 0});
}

/// The class with the most votes, and the scores.
std::pair<Value, Value> classify_by_pairs(const NodeContext& node, int64_t classes) {
  const std::vector<int64_t> counts = node.integers("vectors_per_class");
  if (classes < 2 || classes > ClassPairs::max_classes) {
    throw unsupported_error("it has {} classes, and must have from 2 to {}", classes, ClassPairs::max_classes);
  }
  if (std::ssize(counts) != classes) throw model_error("vectors_per_class needs an entry for each class");
  const ClassPairs pairs(node.graph(), classes);
  const Value scores = pair_scores(node, counts, pairs);
  const Value votes = ops::reduce_sum(pairs.spread(ops::cast(scores > 0.0, DType::F32)), {1});
  const Value winners = best_columns(ops::transpose(ops::squeeze(votes, {1}), {1, 0}));
  if (!node.reals("prob_a").empty())
    return {winners, transformed_scores(node, class_probabilities(node, scores, pairs))};
  if (classes > 2) return {winners, transformed_scores(node, scores)};
  const bool is_plain = post_transform_of(node) == PostTransform::None;
  return {winners, is_plain ? ops::concat({-scores, scores}, 1) : with_complement(node, scores)};
}

/// Of two classes with no probabilities, ONNX Runtime takes the second whenever either score is high.
std::pair<Value, Value> classify_by_primal_scores(const NodeContext& node, int64_t classes) {
  const Value scores = primal_scores(node, classes);
  Value winners = best_columns(scores);
  if (classes == 2 && node.reals("prob_a").empty()) {
    const bool has_no_negatives = std::ranges::min(node.reals("coefficients")) >= 0;
    const Value highest = ops::squeeze(ops::reduce_max(scores, {1}), {1});
    winners = ops::select(has_no_negatives ? highest >= 0.5 : highest > 0.0, 1, winners);
  }
  return {winners, transformed_scores(node, scores)};
}

Values convert_svm_classifier(const NodeContext& node) {
  const Tensor labels = strings_or_integers(node, "classlabels_strings", "classlabels_ints");
  const bool has_vectors = std::ranges::any_of(node.integers("vectors_per_class"), [](int64_t n) { return n != 0; });
  const auto [winners, scores] = (has_vectors ? classify_by_pairs : classify_by_primal_scores)(node, labels.size());
  return {ops::gather(ops::constant(node.graph(), labels), winners, 0), scores};
}

}  // namespace

void add_ml_svm_converters(ConverterTable& table) {
  table.add(ml_domain, "SVMClassifier", 1, convert_svm_classifier);
  table.add(ml_domain, "SVMRegressor", 1, convert_svm_regressor);
  table.add("com.microsoft", "CDist", 1, convert_distances);
}

}  // namespace ferrule::onnx
