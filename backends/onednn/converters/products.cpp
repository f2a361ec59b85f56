// Matrix products, and attention, which is two of them.
#include <algorithm>
#include <cmath>

#include "conversion.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

/// The letters of `some` that are, or are not, among `others`.
std::string letters_of(std::string some, const std::string& others, bool are_shared) {
  std::erase_if(some, [&](char letter) { return (others.find(letter) != std::string::npos) != are_shared; });
  return some;
}

/// Reorders axes that are named by letters.
Id rearrange(Network& network, Id x, const std::string& from, const std::string& to) {
  Dims permutation;
  for (const char letter : to) permutation.push_back(static_cast<int64_t>(from.find(letter)));
  return network.transpose(x, permutation);
}

/// Any contraction is a batch of matrix products, once its axes are sorted by the operands that have them.
Id matmul(Network& network, const Node& node) {
  const auto equation = node.field<std::string>("equation");
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, comma);
  const std::string right = equation.substr(comma + 1, arrow - comma - 1);
  const std::string result = equation.substr(arrow + 2);
  const std::string batch = letters_of(letters_of(result, left, true), right, true);
  const std::string rows = letters_of(result, right, false);
  const std::string columns = letters_of(result, left, false);
  const std::string inner = letters_of(left, result, false);

  const auto sizes_of = [&](const std::string& letters) {
    Dims sizes;
    for (const char letter : letters) {
      const bool is_left = left.find(letter) != std::string::npos;
      sizes.push_back(network.shape(node.inputs[is_left ? 0 : 1])[(is_left ? left : right).find(letter)]);
    }
    return sizes;
  };
  const auto count = [&](const std::string& letters) { return element_count(sizes_of(letters)); };
  const Id product = network.add(Product{count(batch), count(rows), count(inner), count(columns)},
                                 {rearrange(network, node.inputs[0], left, batch + rows + inner),
                                  rearrange(network, node.inputs[1], right, batch + inner + columns)},
                                 sizes_of(batch + rows + columns));
  const Id y = rearrange(network, product, batch + rows + columns, result);
  return node.inputs.size() == 3 ? network.binary(binary_add, y, node.inputs[2]) : y;
}

Id attention(Network& network, const Node& node) {
  const Dims queries = network.shape(node.inputs[0]);
  const Dims keys = network.shape(node.inputs[1]);
  const Dims values = network.shape(node.inputs[2]);
  if (keys[0] != queries[0] || values[0] != queries[0] || values[1] != keys[1]) {
    refuse("it does not broadcast keys or values");
  }
  // The query heads that share a key head lie together, and count as more rows.
  const int64_t batch = keys[0] * keys[1];
  const int64_t rows = queries[1] / keys[1] * queries[2];
  Id scores = network.add(Product{batch, rows, queries[3], keys[2]},
                          {node.inputs[0], network.transpose(node.inputs[1], {0, 1, 3, 2})},
                          {queries[0], queries[1], queries[2], keys[2]});
  const auto scale = node.field<float>("scale");
  scores =
      network.eltwise(scores, {eltwise_linear, scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(queries[3]))});
  if (const auto cap = node.field<float>("cap"); cap > 0) {
    scores = network.eltwise(network.eltwise(scores, {eltwise_linear, 1 / cap}), {eltwise_tanh});
    scores = network.eltwise(scores, {eltwise_linear, cap});
  }
  if (node.inputs.size() == 4) scores = network.binary(binary_add, scores, node.inputs[3]);
  const Id weights = network.add(Softmax{softmax_accurate, 3}, {scores}, network.shape(scores));
  return network.add(Product{batch, rows, keys[2], values[3]}, {weights, node.inputs[2]}, node.shape);
}

}  // namespace

void add_product_converters() {
  add_converter("matmul", matmul);
  add_converter("attention", attention);
}

}  // namespace ferrule::onednn
