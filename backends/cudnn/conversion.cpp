#include "conversion.h"

#include <algorithm>

#include "matrices.h"

namespace ferrule::cudnn {
namespace {

using List = std::vector<api::Value>;

/// Neither library clips in the kernel of a float32 product. Below this many terms in a sum, a second kernel is likely
/// to cost more than a faster product saves.
constexpr int64_t terms_worth_two_kernels = 512;

bool is_fixed(const api::Value& size) { return size.raw().tag == FERRULE_INT; }

Tensor tensor_of(const api::Value& value) {
  Tensor tensor{ask("graph.id", value).as<int64_t>(), {}, ask("graph.constant", value)};
  for (const api::Value& size : ask("graph.shape", value).as<List>()) {
    tensor.shape.push_back(is_fixed(size) ? size.as<int64_t>()
                                          : ask("graph.profile", size).as<List>()[1].as<int64_t>());
  }
  return tensor;
}

Precision precision_of(const Node& node) {
  using enum Precision;
  const std::map<std::string, Precision> named{
      {"float32", Float32}, {"tf32", Tf32}, {"float16", Float16}, {"bf16", BFloat16}};
  return named.at(node.field<std::string>("precision"));
}

/// With the node's inputs in these roles.
Step step_for(const Node& node, const std::vector<Role>& roles) {
  Step step;
  step.layer.precision = precision_of(node);
  for (size_t i = 0; i < roles.size(); ++i) step.tensors[roles[i]] = node.inputs.at(i);
  step.tensors[Result] = node.result;
  for (size_t role = 0; role < step.tensors.size(); ++role) {
    if (step.tensors[role].id >= 0) step.layer.elements[role] = element_count(step.tensors[role].shape);
  }
  return step;
}

Step step_with_epilogue(const Node& node, std::vector<Role> factors, int64_t terms) {
  if (node.field<bool>("bias")) factors.push_back(Bias);
  if (node.field<bool>("residual")) factors.push_back(Residual);
  Step step = step_for(node, factors);
  step.layer.relu = node.field<bool>("relu");
  step.layer.ceiling = node.field<float>("ceiling");
  if (step.layer.ceiling < INFINITY && terms < terms_worth_two_kernels) {
    refuse("a short sum that is then clipped is one generated kernel, and would be two of the libraries'");
  }
  return step;
}

bool are_all(const Dims& sizes, int64_t value) { return std::ranges::count(sizes, value) == std::ssize(sizes); }

Dims channels_second(Dims shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

/// cuDNN wants at least two spatial axes.
void add_height(Convolution& convolution) {
  for (Dims* shape : {&convolution.input, &convolution.weights, &convolution.output})
    shape->insert(shape->begin() + 2, 1);
  for (Dims* steps : {&convolution.strides, &convolution.dilations}) steps->insert(steps->begin(), 1);
  convolution.padding.insert(convolution.padding.begin(), 0);
}

}  // namespace

Node::Node(const api::Value& node) : result(tensor_of(ask("graph.outputs", node).as<List>().at(0))) {
  for (const api::Value& input : ask("graph.inputs", node).as<List>()) inputs.push_back(tensor_of(input));
  for (const List& pair : ask("graph.fields", node).as<std::vector<List>>()) {
    fields_.emplace(pair[0].as<std::string>(), pair[1]);
  }
}

Dims Node::fixed_sizes(const std::string& name) const {
  if (!std::ranges::all_of(field<List>(name), is_fixed)) refuse("it takes no padding that depends on a dynamic size");
  return field<Dims>(name);
}

Step convert_matmul(const Node& node) {
  const auto [product, is_swapped] = as_matrices(node.field<std::string>("equation"), node.inputs[0].shape,
                                                 node.inputs[1].shape, node.field<bool>("bias"));
  Step step = step_with_epilogue(node, is_swapped ? std::vector{Right, Left} : std::vector{Left, Right}, product.inner);
  step.layer.operation = product;
  return step;
}

Step convert_conv(const Node& node) {
  const Dims& weights = node.inputs[1].shape;
  const auto groups = node.field<int64_t>("groups");
  Convolution convolution{channels_second(node.inputs[0].shape), weights,
                          channels_second(node.result.shape),    node.field<Dims>("strides"),
                          node.field<Dims>("dilations"),         node.fixed_sizes("before")};
  if (node.inputs[1].constant.is_none()) refuse("it takes only constant weights");
  if (groups > 1 && weights[1] == 1) refuse("a depthwise convolution is left to a generated kernel, which fuses more");
  if (convolution.strides.size() > 3) refuse("it takes 1 to 3 spatial axes");
  if (convolution.padding != node.fixed_sizes("after") || std::ranges::min(convolution.padding) < 0) {
    refuse("it takes only padding that is the same on both sides, and not negative");
  }

  const int64_t terms = element_count({weights.begin() + 1, weights.end()});
  Step step = step_with_epilogue(node, {Left, Right}, terms);
  if (groups == 1 && terms == weights[1] && are_all(convolution.strides, 1) && are_all(convolution.padding, 0)) {
    // With channels last, this is a product of matrices as it stands.
    const int64_t pixels = element_count({node.result.shape.begin(), node.result.shape.end() - 1});
    step.layer.operation =
        Product{.rows = pixels, .inner = terms, .columns = weights[0], .right = {.is_transposed = true}};
    return step;
  }
  if (convolution.strides.size() == 1) add_height(convolution);
  // cuDNN's kernels without tensor cores want the channels second, and it would transpose the weights in every run.
  convolution.has_channels_last_weights = step.layer.precision != Precision::Float32;
  step.tensors[Right].moves_channels_last = convolution.has_channels_last_weights;
  step.layer.operation = convolution;
  return step;
}

Step convert_attention(const Node& node, int64_t most_features) {
  if (!is_half(precision_of(node))) refuse(R"(cuDNN's attention needs the precision "float16" or "bf16")");
  const auto heads_second = [&](size_t input) {
    Dims shape = node.inputs[input].shape;
    if (shape[3] % 8 != 0 || shape[3] > most_features) {
      refuse("the size of a head must be a multiple of 8, and at most " + std::to_string(most_features));
    }
    std::swap(shape[1], shape[2]);
    return shape;
  };
  const bool has_bias = node.inputs.size() == 4;
  Step step = step_for(node, has_bias ? std::vector{Left, Right, Values, Bias} : std::vector{Left, Right, Values});
  step.layer.operation = Attention{heads_second(0), heads_second(1), heads_second(2), step.tensors[Bias].shape,
                                   node.field<float>("scale")};
  return step;
}

}  // namespace ferrule::cudnn
