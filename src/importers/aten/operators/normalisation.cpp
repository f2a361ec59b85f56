// The operators named "native" also give the mean and the reciprocal deviation.
#include <limits>

#include "importers/aten/operators/shared.h"
#include "ops/nn/norm.h"

namespace ferrule::aten {
namespace {

using namespace ops;

double epsilon_of(Call node) { return node.real("eps", 1e-5); }

/// The composites take a bias only with a scale.
Value scale_of(Call node, const Shape& shape) {
  if (node.has("weight") || !node.has("bias")) return node.optional_tensor("weight");
  return broadcast(scalar_like(node.tensor(), 1), shape);
}

Values with_statistics(Call node, Value y, Value x, const Axes& axes, const Shape& shape) {
  if (node.result_count() < 3) return {y};
  const Moments found = moments(widened(x), axes);
  return {y, reshape(found.mean, shape), reshape(1 / ops::sqrt(found.variance + epsilon_of(node)), shape)};
}

int64_t first_normalised_axis(Call node) {
  return normalise_axis(-std::ssize(node.sizes("normalized_shape")), node.tensor().rank());
}

Values convert_layer_norm(Call node) {
  const Value x = node.tensor();
  const int64_t axis = first_normalised_axis(node);
  const Value y = layer_norm({axis, epsilon_of(node)}, x, scale_of(node, node.sizes("normalized_shape")),
                             node.optional_tensor("bias"));
  return with_statistics(node, y, x, axes_from(axis, x.rank()),
                         joined({idioms::sizes_between(x, 0, axis), Shape(x.rank() - axis, 1)}));
}

Value convert_rms_norm(Call node) {
  const Value x = node.tensor();
  const double least =
      x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return rms_norm({first_normalised_axis(node), node.real("eps", least)}, x, node.optional_tensor("weight"));
}

Values normalised_in_groups(Call node, const Dim& groups) {
  // The composite wants a spatial axis.
  const Value x = node.tensor().rank() == 2 ? unsqueeze(node.tensor(), {2}) : node.tensor();
  const Value y = group_norm({groups, epsilon_of(node)}, x, scale_of(node, {x.dim(1)}), node.optional_tensor("bias"));
  const Value grouped = reshape(x, {x.dim(0), groups, loop::floor_div(x.dim(1), groups) * product(spatial_shape(x))});
  return with_statistics(node, reshape(y, node.tensor().shape()), grouped, {2}, {x.dim(0), groups});
}

Value channel_parameter(Call node, NodeContext::Key key, double fallback) {
  return node.has(key) ? node.tensor(key) : broadcast(scalar_like(node.tensor(), fallback), {node.tensor().dim(1)});
}

Value normalised_with(Call node, Value mean, Value variance) {
  return batch_norm({epsilon_of(node)}, node.tensor(), channel_parameter(node, "weight", 1),
                    channel_parameter(node, "bias", 0), mean, variance);
}

Value with_running_statistics(Call node) {
  return normalised_with(node, node.tensor("running_mean"), node.tensor("running_var"));
}

void refuse_running_updates(Call node) {
  if (!node.has("running_mean")) return;
  throw unsupported_error("it updates its running statistics, as in training").with_help("call model.eval() first");
}

Values convert_batch_norm(Call node) {
  if (!node.flag("training")) {
    const Value nothing = broadcast(scalar_like(node.tensor(), 0), {int64_t{0}});
    return {with_running_statistics(node), nothing, nothing};
  }
  refuse_running_updates(node);
  const Value x = node.tensor();
  Axes axes = axes_from(2, x.rank());
  axes.insert(axes.begin(), 0);
  const Moments found = moments(widened(x), axes);
  const Value y = normalised_with(node, idioms::flattened(found.mean), idioms::flattened(found.variance));
  return with_statistics(node, y, x, axes, {x.dim(1)});
}

Values convert_instance_norm(Call node) {
  if (!node.flag("use_input_stats")) return {with_running_statistics(node)};
  refuse_running_updates(node);
  return normalised_in_groups(node, node.tensor().dim(1));
}

/// `weight_norm` scales each slice of `v` along `dim` to the length `g`.
Value convert_weight_norm(Call node) {
  const Value v = promoted(node, "v");
  Axes axes = all_axes(v.rank());
  if (node.integer("dim", 0) != -1) std::erase(axes, axis_of(node, v));
  return v * (promoted(node, "g") / vector_norm(v, 2, axes));
}

}  // namespace

void add_normalisation_converters(ConverterTable& table) {
  table.add("layer_norm native_layer_norm", convert_layer_norm);
  table.add("rms_norm", convert_rms_norm);
  table.add("group_norm", [](Call node) { return normalised_in_groups(node, node.size("num_groups")); });
  table.add("native_group_norm", [](Call node) { return normalised_in_groups(node, node.size("group")); });
  table.add(
      "batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training",
      convert_batch_norm);
  table.add("instance_norm", convert_instance_norm);
  table.add("_weight_norm", convert_weight_norm);
}

}  // namespace ferrule::aten
