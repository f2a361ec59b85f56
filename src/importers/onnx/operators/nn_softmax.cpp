#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// Before opset 13 these operators take all the axes from `axis` on as one.
Converter over_axis(Value (*function)(Value, int64_t)) {
  return [function](const NodeContext& node) {
    const Value x = node.input(0);
    if (node.opset() >= 13) return function(x, node.integer("axis", -1));
    return reshape(function(merge_trailing_axes(x, node.integer("axis", 1)), -1), x.shape());
  };
}

/// The classes are on axis 1 of the log-probabilities.
Value negative_log_likelihood(const NodeContext& node, Value log_probabilities) {
  const Dim& classes = log_probabilities.dim(1);
  Shape samples = log_probabilities.shape();
  samples.erase(samples.begin() + 1);
  const Value labels = cast(with_shape(node.input(1), samples, "the labels"), DType::I64);
  const Value counts = node.has("ignore_index") ? not_equal(labels, size_like(labels, node.integer("ignore_index")))
                                                : broadcast(scalar(node.graph(), DType::Bool, 1), samples);
  const Value chosen = check_positions(select(counts, labels, 0), classes);

  const Value likelihood = squeeze(gather_elements(log_probabilities, unsqueeze(chosen, {1}), 1), {1});
  Value weight = scalar_like(likelihood, 1);
  if (const Value weights = node.optional_input(2)) {
    weight = gather(widened(with_shape(weights, {classes}, "the weights")), chosen, 0);
  }
  const Value losses = select(counts, -likelihood * weight, 0);

  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return reshape(reduce_sum(x, all_axes(x.rank())), {}); };
  if (reduction == "none") return losses;
  return reduction == "sum" ? total(losses) : total(losses) / total(select(counts, weight, 0));
}

Value convert_negative_log_likelihood_loss(const NodeContext& node) {
  return cast(negative_log_likelihood(node, widened(node.input(0))), node.input(0).dtype());
}

Values convert_softmax_cross_entropy_loss(const NodeContext& node) {
  const Value scores = node.input(0);
  const Value log_probabilities = log_softmax(widened(scores), 1);
  return {cast(negative_log_likelihood(node, log_probabilities), scores.dtype()),
          cast(log_probabilities, scores.dtype())};
}

}  // namespace

void add_nn_softmax_converters(ConverterTable& table) {
  table.add("Hardmax", 1, over_axis(hardmax));
  table.add("LogSoftmax", 1, over_axis(log_softmax));
  table.add("Softmax", 1, over_axis(softmax));
  table.add("NegativeLogLikelihoodLoss", 12, convert_negative_log_likelihood_loss);
  table.add("SoftmaxCrossEntropyLoss", 12, convert_softmax_cross_entropy_loss);
}

}  // namespace ferrule::onnx
