#include "importers/common/idioms.h"
#include "importers/onnx/converter_table.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

double epsilon(const NodeContext& node) { return node.real("epsilon", 1e-5F); }

/// The composites work in float32 at least, so `stash_type` matters only where it asks for float64.
Value stashed(const NodeContext& node, Value x) {
  return node.dtype("stash_type", DType::F32) == DType::F64 ? cast(x, DType::F64) : x;
}

bool is_training(const NodeContext& node) {
  if (node.opset() >= 14) return node.flag("training_mode");
  // Before opset 14, asking for the running statistics is what turns training on.
  return node.opset() >= 7 ? node.has_output(1) : !node.flag("is_test");
}

Values convert_batch_normalization(const NodeContext& node) {
  const Value original = node.input(0);
  const bool is_per_activation = node.opset() >= 7 && node.opset() < 9 && !node.flag("spatial", true);
  Value x = original.rank() == 1 ? unsqueeze(original, {1}) : original;
  if (is_per_activation) x = merge_trailing_axes(x, 1);
  const auto parameter = [&](size_t position) { return merge_trailing_axes(node.input(position), 0); };
  const auto normalised = [&](Value mean, Value variance) {
    const Value scale = parameter(1);
    return reshape(batch_norm({epsilon(node)}, x, scale, parameter(2), mean, variance), original.shape());
  };
  if (!is_training(node)) return {normalised(parameter(3), parameter(4))};

  Axes others = all_axes(x.rank());
  std::erase(others, 1);
  const Moments batch = moments(widened(x), others);
  const double momentum = node.real("momentum", 0.9F);
  const auto shaped_as = [](Value running, Value current) { return reshape(current, running.shape()); };
  const auto updated = [&](Value running, Value current) {
    const Value kept = cast(running, current.dtype()) * momentum;
    return cast(kept + shaped_as(running, current) * (1 - momentum), running.dtype());
  };
  return {normalised(squeeze(batch.mean, others), squeeze(batch.variance, others)), updated(node.input(3), batch.mean),
          updated(node.input(4), batch.variance), cast(shaped_as(node.input(3), batch.mean), x.dtype()),
          cast(shaped_as(node.input(4), batch.variance), x.dtype())};
}

Values convert_layer_normalization(const NodeContext& node) {
  const Value x = stashed(node, node.input(0));
  const int64_t axis = normalise_axis(node.integer("axis", -1), x.rank());
  const Value y = layer_norm({axis, epsilon(node)}, x, node.input(1), node.optional_input(2));
  Values outputs{cast(y, node.input(0).dtype())};
  if (!node.has_output(1) && !node.has_output(2)) return outputs;

  const Moments rows = moments(widened(x), axes_from(axis, x.rank()));
  const DType stash = node.dtype("stash_type", DType::F32);
  outputs.push_back(cast(rows.mean, stash));
  outputs.push_back(cast(1 / sqrt(rows.variance + epsilon(node)), stash));
  return outputs;
}

Values convert_rms_normalization(const NodeContext& node) {
  const Value scale = node.input(1);
  Value x = stashed(node, node.input(0));
  // The result has the scale's type, and is rounded to no other.
  if (x.dtype() != scale.dtype()) x = scale.dtype() == DType::F64 ? cast(x, DType::F64) : widened(x);
  const int64_t axis = normalise_axis(node.integer("axis", -1), x.rank());
  Values outputs{cast(rms_norm({axis, epsilon(node)}, x, scale), scale.dtype())};
  if (!node.has_output(1)) return outputs;

  // Only SimplifiedLayerNormalization has this output.
  const Value wide = widened(x);
  outputs.push_back(1 / sqrt(reduce_mean(wide * wide, axes_from(axis, x.rank())) + epsilon(node)));
  return outputs;
}

Value convert_instance_normalization(const NodeContext& node) {
  const Value x = node.input(0);
  return group_norm({x.dim(1), epsilon(node)}, x, node.input(1), node.input(2));
}

Value convert_group_normalization(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t groups = node.integer("num_groups");
  if (groups < 1) throw model_error("there cannot be {} groups", groups);
  const auto per_channel = [&](Value parameter) {
    if (node.opset() >= 21) return parameter;
    const Value per_group = unsqueeze(with_shape(parameter, {groups}, "the scale and the bias"), {1});
    return reshape(broadcast(per_group, {groups, loop::floor_div(x.dim(1), groups)}), {x.dim(1)});
  };
  const Value scale = per_channel(node.input(1));
  const Value bias = per_channel(node.input(2));
  return cast(group_norm({groups, epsilon(node)}, stashed(node, x), scale, bias), x.dtype());
}

Value convert_lp_normalization(const NodeContext& node) {
  const Value x = widened(node.input(0));
  const auto sum = [&](Value powers) { return reduce_sum(powers, {node.integer("axis", -1)}); };
  const Value norm = p_norm(x, static_cast<double>(node.integer("p", 2)), sum);
  return cast(select(equal(norm, 0), 0, x / norm), node.input(0).dtype());
}

Value convert_mean_variance_normalization(const NodeContext& node) {
  const Value x = widened(node.input(0));
  const Axes axes = idioms::distinct_axes(node.integers("axes", {0, 2, 3}), x.rank());
  const Moments all = moments(x, axes.empty() ? all_axes(x.rank()) : axes);
  return cast(all.centred / (sqrt(all.variance) + node.real("epsilon", 1e-9F)), node.input(0).dtype());
}

Value convert_lrn(const NodeContext& node) {
  return local_response_norm(
      {node.integer("size"), node.real("alpha", 1e-4F), node.real("beta", 0.75), node.real("bias", 1)}, node.input(0));
}

}  // namespace

void add_nn_normalization_converters(ConverterTable& table) {
  table.add("BatchNormalization", 6, convert_batch_normalization);
  table.add("GroupNormalization", 18, convert_group_normalization);
  table.add("InstanceNormalization", 6, convert_instance_normalization);
  table.add("LpNormalization", 1, convert_lp_normalization);
  table.add("LRN", 1, convert_lrn);
  table.add("MeanVarianceNormalization", 9, convert_mean_variance_normalization);
  table.add("RMSNormalization", 23, convert_rms_normalization);
  // ONNX Runtime's optimiser writes these two into the default domain, at any opset.
  table.add("LayerNormalization", 1, convert_layer_normalization);
  table.add("SimplifiedLayerNormalization", 1, convert_rms_normalization);
}

}  // namespace ferrule::onnx
