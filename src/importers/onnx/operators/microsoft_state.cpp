// The layers that carry a state of fixed size in place of a cache, as the onnxruntime-genai builder writes them.

#include "importers/onnx/operators/building_blocks.h"
#include "ops/nn/activation.h"
#include "ops/nn/norm.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

Outputs convert_microsoft_causal_conv(const NodeContext& node) {
  refuse_if(node.integer("ndim", 1) != 1, "more than one spatial axis");
  for (const char* option : {"channels_last", "state_window", "state_length", "state_update_capacity", "input_channels",
                             "input_channel_offset"}) {
    refuse_if(node.flag(option), fmt::format("`{}`", option));
  }
  refuse_if(node.integer("state_channels_last", 0) > 0, "`state_channels_last`");
  return same_as("CausalConvWithState", 27)(node);
}

/// Here `kv_num_heads` counts the heads of the values, and the queries and keys may have fewer.
Outputs convert_microsoft_linear_attention(const NodeContext& node) {
  refuse_if(node.flag("state_window"), "`state_window`");
  const int64_t query_heads = node.integer("q_num_heads");
  const int64_t value_heads = node.integer("kv_num_heads");
  Attributes attributes = node.attributes();
  if (query_heads < value_heads) {
    const Dim key_heads = loop::floor_div(node.input(1).dim(-1) * query_heads, node.input(0).dim(-1));
    attributes["kv_num_heads"] = node.known_size(key_heads, "the number of heads");
    attributes["v_num_heads"] = value_heads;
  }
  return node.all_as("LinearAttention", 27, node.items(), std::move(attributes));
}

Values convert_linear_attention_gate(const NodeContext& node) {
  const Value x = node.input(0);
  const Value decay = node.input(2) * node.as("Softplus", 1, {widened(x) + node.input(1)}, {});
  const Value rate = node.optional_input(3);
  return {cast(decay, x.dtype()), rate ? sigmoid(rate) : rate};
}

/// Each run of features that is as long as the scale is normalised on its own.
Value convert_gated_rms_norm(const NodeContext& node) {
  const Value x = node.input(0);
  const Value scale = widened(node.input(1));
  require_rank(scale, 1, "the scale");
  const Value heads = split_axis(widened(x), -1, {loop::floor_div(x.dim(-1), scale.dim(0)), scale.dim(0)});
  const Value normalised = reshape(rms_norm({-1, node.real("epsilon", 1e-5F)}, heads, scale), x.shape());
  const Value gate = widened(with_shape(node.input(2), x.shape(), "the gate"));
  const bool is_sigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return cast(normalised * (is_sigmoid ? sigmoid(gate) : swish(gate)), x.dtype());
}

}  // namespace

void add_microsoft_state_converters(ConverterTable& table) {
  const char* const microsoft = "com.microsoft";
  table.add(microsoft, "CausalConvWithState", 1, convert_microsoft_causal_conv);
  table.add(microsoft, "GatedRMSNorm", 1, convert_gated_rms_norm);
  table.add(microsoft, "LinearAttention", 1, convert_microsoft_linear_attention);
  table.add(microsoft, "LinearAttentionGate", 1, convert_linear_attention_gate);
}

}  // namespace ferrule::onnx
