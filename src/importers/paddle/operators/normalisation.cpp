// Normalisation layers.
#include "importers/paddle/operators/images.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"

namespace ferrule::paddle {
namespace {

/// The scale and the bias in this shape. A scale of ones stands in when there is only a bias.
std::pair<Value, Value> affine(const NodeContext& node, const Shape& shape) {
  Value bias = node.optional_input("Bias");
  Value scale = node.optional_input("Scale");
  if (bias) bias = ops::reshape(bias, shape);
  if (scale) scale = ops::reshape(scale, shape);
  if (bias && !scale) scale = ops::broadcast(ops::scalar_like(bias, 1), bias.shape());
  return {scale, bias};
}

/// Paddle Inference takes `is_test` to be set, and so uses the saved statistics unless they are trainable.
Value batch_norm(const NodeContext& node, Value x) {
  Value mean = node.input("Mean");
  Value variance = node.input("Variance");
  if (node.flag("trainable_statistics") && !node.flag("use_global_stats")) {
    Axes others = all_axes(x.rank());
    std::erase(others, 1);
    const ops::Moments batch = ops::moments(ops::widened(x), others);
    mean = ops::squeeze(batch.mean, others);
    variance = ops::squeeze(batch.variance, others);
  }
  const auto or_filled = [&](Words name, double fill) {
    return node.has(name) ? node.input(name) : ops::broadcast(ops::scalar_like(mean, fill), mean.shape());
  };
  return ops::batch_norm({node.real("epsilon", 1e-5)}, x, or_filled("Scale", 1), or_filled("Bias", 0), mean, variance);
}

Value group_norm(const NodeContext& node, Value x) {
  const auto [scale, bias] = affine(node, {x.dim(1)});
  const Dim groups = node.has("groups") ? node.size("groups") : scale ? scale.dim(0) : x.dim(1);
  return ops::group_norm({groups, node.real("epsilon", 1e-5)}, x, scale, bias);
}

Value convert_layer_norm(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = normalise_axis(node.integer("begin_norm_axis", 1), x.rank());
  const Value any = node.optional_input("Scale Bias");
  const bool is_shaped = any && any.rank() == x.rank() - axis;
  const auto [scale, bias] = affine(node, is_shaped ? any.shape() : Shape(x.shape().begin() + axis, x.shape().end()));
  return ops::layer_norm({axis, node.real("epsilon", 1e-5)}, x, scale, bias);
}

Value affine_channel(const NodeContext& node, Value x) {
  const auto per_channel = [&](Words name) {
    return ops::along_axis(ops::reshape(node.input(name), {x.dim(1)}), 1, x.rank());
  };
  return x * per_channel("Scale") + per_channel("Bias");
}

}  // namespace

void add_normalisation_converters(ConverterTable& table) {
  table.add("affine_channel", "X Scale Bias", image_layer(affine_channel));
  table.add("batch_norm", "X Mean Variance Scale Bias", "Y", image_layer(batch_norm));
  table.add("group_norm instance_norm", "X Scale Bias", "Y", image_layer(group_norm));
  table.add("layer_norm", "X Scale Bias", "Y", convert_layer_norm);
}

}  // namespace ferrule::paddle
