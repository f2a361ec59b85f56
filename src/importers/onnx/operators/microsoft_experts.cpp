// MoE and QMoE: a router's scores pick a few experts for each token, and each expert is two layers.

#include <array>

#include "base/multiples.h"
#include "importers/common/idioms.h"
#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/quantization.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/experts.h"
#include "ops/nn/softmax.h"
#include "ops/packed_matmul.h"
#include "ops/reduction.h"
#include "ops/weight_stack.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// One layer of all the experts. Each tensor is a stack of matrices, with a row for each output of each expert.
struct ExpertLayer {
  int64_t experts = 0;
  Value weights;
  Value bias;  ///< Optional, and one row for each expert.
  // The rest are for quantised weights.
  Value scales;
  Value zero_points;
  PackedMatMul format;

  Value operator()(Value x, const Dim& expert) const {
    const auto own = [&](Value stack) { return stack.rank() == 0 ? stack : matrix_of_stack(stack, experts, expert); };
    const Value y = scales ? packed_matmul(format, x, own(weights), own(scales), own(zero_points))
                           : contract("mk,nk->mn", x, widened(own(weights)));
    return bias ? y + widened(own(bias)) : y;
  }
};

/// The sizes of an `ExpertLayer`.
struct ExpertLayerSizes {
  int64_t experts;
  int64_t outputs;
  int64_t inputs;

  /// `x` must have `length` elements for each output of each expert.
  Value stacked(Value x, int64_t length, std::string_view what) const {
    x = with_shape(x.rank() == 2 ? unsqueeze(x, {2}) : x, {experts, outputs, length}, what);
    return reshape(x, {Dim(experts) * outputs, length});
  }

  Value checked_bias(Value bias) const { return bias ? with_shape(bias, {experts, outputs}, "the bias") : bias; }
};

bool is_gated(const NodeContext& node) { return node.text("activation_type", "relu") == "swiglu"; }

/// `elements` counts the second layer's weights, from which alone the width between the layers can be told.
std::array<ExpertLayerSizes, 2> expert_layer_sizes(const NodeContext& node, const Dim& elements) {
  require_rank(node.input(1), 2, "the router's scores");
  require_rank(node.input(2), 3, "the weights");
  const int64_t experts = node.known_size(node.input(2).dim(0), "the number of experts");
  const int64_t features = node.known_size(node.input(0).dim(-1), "the number of features");
  if (experts == 0 || features == 0) throw model_error("it has {} experts and {} features", experts, features);
  const int64_t hidden = node.known_size(elements, "the size of the weights") / experts / features;
  return {{{experts, is_gated(node) ? 2 * hidden : hidden, features}, {experts, features, hidden}}};
}

/// The gates and the linear terms alternate.
Value interleaved_swiglu(const NodeContext& node, Value x) {
  refuse_if(node.integer("swiglu_fusion", 0) != 1, "a SwiGLU whose halves are not interleaved");
  refuse_if(node.flag("swiglu_limit_after_activation"), "`swiglu_limit_after_activation`");
  const Dim half = loop::floor_div(x.dim(1), 2);
  Value gate = slice_axis(x, 1, 0, half, 2);
  Value linear = slice_axis(x, 1, 1, half, 2);
  if (node.has("swiglu_limit")) {
    const double limit = node.real("swiglu_limit");
    gate = min(gate, limit);
    linear = clamp(linear, -limit, limit);
  }
  return swish(gate, node.real("activation_alpha", 1)) * (linear + node.real("activation_beta", 0));
}

Value expert_activation(const NodeContext& node, Value x) {
  const std::string name = node.text("activation_type", "relu");
  if (name == "relu") return max(x, 0);
  if (name == "gelu") return gelu(x, /*approximate=*/true);
  if (name == "silu") return swish(x);
  if (name == "swiglu") return interleaved_swiglu(node, x);
  refuse_if(name != "identity", fmt::format("the activation \"{}\"", name));
  return x;
}

/// Each token's experts and their shares of its result, as [tokens, k].
struct Routing {
  Value experts;
  Value shares;
};

/// The shares are a softmax of the scores, unless they are given.
Routing route(const NodeContext& node, Value scores, Value given_shares, bool normalises) {
  const int64_t k = node.integer("k", 1);
  const int64_t experts = *scores.dim(1).integer();
  if (k < 1 || k > experts) throw model_error("k is {}, and there are {} experts", k, experts);
  // Ties go to the later expert.
  const Value chosen = static_cast<double>(experts - 1) - idioms::top_k(idioms::flipped(scores, 1), k, 1, true)[1];
  const Value all_shares =
      given_shares ? widened(with_shape(given_shares, scores.shape(), "the router's weights")) : softmax(scores, 1);
  const Value shares = gather_elements(all_shares, chosen, 1);
  return {chosen, normalises ? shares / reduce_sum(shares, {1}) : shares};
}

Value mix_experts(const NodeContext& node, const ExpertLayer& first, const ExpertLayer& second, Value given_shares,
                  bool normalises) {
  const Value input = node.input(0);
  require_float(input, "the input");
  const Dim count = product(sizes_between(input, 0, input.rank() - 1));
  const Value tokens = reshape(widened(input), {count, input.dim(-1)});
  const Value scores = widened(with_shape(node.input(1), {count, first.experts}, "the router's scores"));
  const Routing routing = route(node, scores, given_shares, normalises);

  const Value results = through_experts(tokens, routing.experts, first.experts, [&](Value x, const Dim& expert) {
    return second(expert_activation(node, first(x, expert)), expert);
  });
  // An expert whose share is not positive is left out.
  const Value shares = unsqueeze(routing.shares, {2});
  return cast(reshape(reduce_sum(select(shares > 0, shares * results, 0), {1}), input.shape()), input.dtype());
}

ExpertLayer float_experts(const NodeContext& node, size_t position, const ExpertLayerSizes& sizes) {
  Value weights = node.input(position);
  // Older files have the same elements in the same order, and declare the last two sizes the other way round.
  if (same(weights.shape(), {sizes.experts, sizes.inputs, sizes.outputs})) {
    weights = reshape(weights, {sizes.experts, sizes.outputs, sizes.inputs});
  }
  return {sizes.experts, sizes.stacked(weights, sizes.inputs, "the weights"),
          sizes.checked_bias(node.optional_input(position + 1))};
}

Value convert_moe(const NodeContext& node) {
  refuse_if(static_cast<bool>(node.optional_input(6)), "a third layer in each expert");
  const auto [first, second] = expert_layer_sizes(node, product(node.input(4).shape()));
  return mix_experts(node, float_experts(node, 2, first), float_experts(node, 4, second), {},
                     node.flag("normalize_routing_weights"));
}

/// Rows of 3-bit codes, of which eight fill three bytes, as 4-bit ones. No kernel reads codes that straddle bytes.
Value in_four_bits(const NodeContext& node, Value codes) {
  const Tensor narrow = node.known(codes, "weights of 3 bits");
  const int64_t groups = narrow.size() / 3;
  const Tensor wide = Tensor::allocate(DType::U8, {narrow.shape()[0], narrow.shape()[1] / 3 * 4});
  for (int64_t group = 0; group < groups; ++group) {
    uint32_t bits = 0;
    for (int i = 0; i < 3; ++i) bits |= uint32_t{narrow.get<uint8_t>(3 * group + i)} << (8 * i);
    for (int i = 0; i < 4; ++i, bits >>= 6) wide.mutable_data<uint8_t>()[4 * group + i] = (bits & 7) | (bits & 56) << 1;
  }
  return constant(node.graph(), wide);
}

int64_t bits_of_layer(const NodeContext& node, int layer) {
  const int64_t bits =
      node.integer(fmt::format("fc{}_expert_weight_bits", layer), node.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    throw model_error("its weights have {} bits, and must have 2, 3, 4 or 8", bits);
  }
  return bits;
}

/// With one block to a row, the zero points of neighbouring rows share a byte.
Value expert_zero_points(Value given, int64_t bits, int64_t blocks, const ExpertLayerSizes& sizes) {
  // Those of 3-bit weights can only be the default.
  if (!given || bits == 3) return {};
  const int64_t per_byte = codes_per_byte(bits);
  if (given.rank() == 3) return sizes.stacked(given, ceil_div(blocks, per_byte), "the zero points");
  given = with_shape(given, {sizes.experts, ceil_div(sizes.outputs, per_byte)}, "the zero points");
  return sizes.stacked(unpack_codes(given, bits, sizes.outputs), ceil_div(blocks, per_byte), "the zero points");
}

ExpertLayer quantized_experts(const NodeContext& node, int layer, const ExpertLayerSizes& sizes) {
  const size_t position = layer == 1 ? 2 : 5;
  const int64_t bits = bits_of_layer(node, layer);
  const int64_t stated_block_size = node.integer("block_size", 0);
  const int64_t block_size = stated_block_size > 0 ? stated_block_size : std::max<int64_t>(sizes.inputs, 1);
  const int64_t blocks = ceil_div(sizes.inputs, block_size);
  if (node.input(position).dtype() != DType::U8 || sizes.inputs * bits % 8 != 0) {
    throw model_error("its weights must be uint8, and each row of {} codes must fill whole bytes", sizes.inputs);
  }
  const Value codes = sizes.stacked(node.input(position), sizes.inputs * bits / 8, "the weights");
  const Value zero_points = expert_zero_points(node.optional_input(10 + layer), bits, blocks, sizes);
  const bool may_round_input = stated_block_size > 0 && node.integer("accuracy_level", 0) == int8_accuracy;
  return {.experts = sizes.experts,
          .weights = bits == 3 ? in_four_bits(node, codes) : codes,
          .bias = sizes.checked_bias(node.optional_input(position + 2)),
          .scales = sizes.stacked(node.input(position + 1), blocks, "the scales"),
          .zero_points = zero_points ? zero_points : middle_code(node.graph(), bits),
          .format = {bits == 3 ? 4 : bits, block_size, may_round_input}};
}

Value convert_qmoe(const NodeContext& node) {
  refuse_if(static_cast<bool>(node.optional_input(8)), "a third layer in each expert");
  refuse_if(node.text("quant_type", "int") != "int", "a `quant_type` other than \"int\"");
  refuse_if(node.integer("weights_prepacked", -1) == 1, "`weights_prepacked`");
  const int64_t first_bits = bits_of_layer(node, 1);
  const int64_t second_bits = bits_of_layer(node, 2);
  const auto [first, second] =
      expert_layer_sizes(node, loop::floor_div(product(node.input(5).shape()) * 8, second_bits));

  // ONNX Runtime heeds the attribute only for shares that are given, or in its kernel for 3 bits.
  const Value given_shares = node.optional_input(14);
  const bool heeds_attribute = given_shares || first_bits == 3 || second_bits == 3;
  return mix_experts(node, quantized_experts(node, 1, first), quantized_experts(node, 2, second), given_shares,
                     !heeds_attribute || node.flag("normalize_routing_weights"));
}

}  // namespace

void add_microsoft_experts_converters(ConverterTable& table) {
  table.add("com.microsoft", "MoE", 1, convert_moe);
  table.add("com.microsoft", "QMoE", 1, convert_qmoe);
}

}  // namespace ferrule::onnx
