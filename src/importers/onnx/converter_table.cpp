#include "importers/onnx/converter_table.h"

#include "os/fork.h"

namespace ferrule::onnx {

void ConverterTable::add(const char* domain, const char* name, int64_t first_opset, Converter converter) {
  if (!converters_[{domain, name}].emplace(first_opset, std::move(converter)).second) {
    throw internal_error("{} has two converters for opset {}", name, first_opset);
  }
}

const Converter* ConverterTable::find(const std::string& domain, const std::string& name, int64_t opset) const {
  const auto versions = converters_.find({domain, name});
  if (versions == converters_.end()) return nullptr;
  const auto newer = versions->second.upper_bound(opset);
  return newer == versions->second.begin() ? nullptr : &std::prev(newer)->second;
}

// Each of these ends the file in operators/ that it is named after.
void add_arithmetic_converters(ConverterTable& table);
void add_cast_converters(ConverterTable& table);
void add_classical_converters(ConverterTable& table);
void add_control_flow_converters(ConverterTable& table);
void add_einsum_converters(ConverterTable& table);
void add_generator_converters(ConverterTable& table);
void add_gguf_converters(ConverterTable& table);
void add_indexing_converters(ConverterTable& table);
void add_microsoft_attention_converters(ConverterTable& table);
void add_microsoft_layers_converters(ConverterTable& table);
void add_microsoft_weights_converters(ConverterTable& table);
void add_microsoft_quantization_converters(ConverterTable& table);
void add_ngram_converters(ConverterTable& table);
void add_nn_activation_converters(ConverterTable& table);
void add_nn_attention_converters(ConverterTable& table);
void add_nn_convolution_converters(ConverterTable& table);
void add_nn_linear_attention_converters(ConverterTable& table);
void add_nn_normalization_converters(ConverterTable& table);
void add_nn_pooling_converters(ConverterTable& table);
void add_nn_resampling_converters(ConverterTable& table);
void add_nn_softmax_converters(ConverterTable& table);
void add_packing_converters(ConverterTable& table);
void add_padding_converters(ConverterTable& table);
void add_product_converters(ConverterTable& table);
void add_quantization_converters(ConverterTable& table);
void add_random_converters(ConverterTable& table);
void add_rearranging_converters(ConverterTable& table);
void add_recurrent_converters(ConverterTable& table);
void add_reduction_converters(ConverterTable& table);
void add_sequence_converters(ConverterTable& table);
void add_shape_converters(ConverterTable& table);
void add_slicing_converters(ConverterTable& table);
void add_sorting_converters(ConverterTable& table);
void add_string_converters(ConverterTable& table);
void add_training_converters(ConverterTable& table);
void add_transform_converters(ConverterTable& table);
void add_unary_converters(ConverterTable& table);
void add_window_converters(ConverterTable& table);

const ConverterTable& builtin_converters() {
  const ForkDelay delay;
  static const ConverterTable converters = [] {
    ConverterTable table;
    add_arithmetic_converters(table);
    add_cast_converters(table);
    add_classical_converters(table);
    add_control_flow_converters(table);
    add_einsum_converters(table);
    add_generator_converters(table);
    add_gguf_converters(table);
    add_indexing_converters(table);
    add_microsoft_attention_converters(table);
    add_microsoft_layers_converters(table);
    add_microsoft_weights_converters(table);
    add_microsoft_quantization_converters(table);
    add_ngram_converters(table);
    add_nn_activation_converters(table);
    add_nn_attention_converters(table);
    add_nn_convolution_converters(table);
    add_nn_linear_attention_converters(table);
    add_nn_normalization_converters(table);
    add_nn_pooling_converters(table);
    add_nn_resampling_converters(table);
    add_nn_softmax_converters(table);
    add_packing_converters(table);
    add_padding_converters(table);
    add_product_converters(table);
    add_quantization_converters(table);
    add_random_converters(table);
    add_rearranging_converters(table);
    add_recurrent_converters(table);
    add_reduction_converters(table);
    add_sequence_converters(table);
    add_shape_converters(table);
    add_slicing_converters(table);
    add_sorting_converters(table);
    add_string_converters(table);
    add_training_converters(table);
    add_transform_converters(table);
    add_unary_converters(table);
    add_window_converters(table);
    return table;
  }();
  return converters;
}

}  // namespace ferrule::onnx
