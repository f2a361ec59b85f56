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

// Declares and calls the function that ends a file in operators/, so that each file is listed once.
#define ADD_FAMILY(function)      \
  void function(ConverterTable&); \
  function(table)

// Static, since in an unnamed namespace the declarations would name functions of that namespace.
static ConverterTable all_families() {
  ConverterTable table;
  ADD_FAMILY(add_arithmetic_converters);
  ADD_FAMILY(add_cast_converters);
  ADD_FAMILY(add_control_flow_converters);
  ADD_FAMILY(add_einsum_converters);
  ADD_FAMILY(add_experimental_converters);
  ADD_FAMILY(add_generator_converters);
  ADD_FAMILY(add_gguf_converters);
  ADD_FAMILY(add_indexing_converters);
  ADD_FAMILY(add_microsoft_attention_converters);
  ADD_FAMILY(add_microsoft_experts_converters);
  ADD_FAMILY(add_microsoft_layers_converters);
  ADD_FAMILY(add_microsoft_state_converters);
  ADD_FAMILY(add_microsoft_weights_converters);
  ADD_FAMILY(add_microsoft_quantization_converters);
  ADD_FAMILY(add_ml_category_converters);
  ADD_FAMILY(add_ml_feature_converters);
  ADD_FAMILY(add_ml_linear_converters);
  ADD_FAMILY(add_ml_map_converters);
  ADD_FAMILY(add_ml_svm_converters);
  ADD_FAMILY(add_ngram_converters);
  ADD_FAMILY(add_nn_activation_converters);
  ADD_FAMILY(add_nn_attention_converters);
  ADD_FAMILY(add_nn_convolution_converters);
  ADD_FAMILY(add_nn_linear_attention_converters);
  ADD_FAMILY(add_nn_normalization_converters);
  ADD_FAMILY(add_nn_pooling_converters);
  ADD_FAMILY(add_nn_resampling_converters);
  ADD_FAMILY(add_nn_softmax_converters);
  ADD_FAMILY(add_packing_converters);
  ADD_FAMILY(add_padding_converters);
  ADD_FAMILY(add_product_converters);
  ADD_FAMILY(add_quantization_converters);
  ADD_FAMILY(add_random_converters);
  ADD_FAMILY(add_rearranging_converters);
  ADD_FAMILY(add_recurrent_converters);
  ADD_FAMILY(add_reduction_converters);
  ADD_FAMILY(add_sequence_converters);
  ADD_FAMILY(add_shape_converters);
  ADD_FAMILY(add_slicing_converters);
  ADD_FAMILY(add_sorting_converters);
  ADD_FAMILY(add_string_converters);
  ADD_FAMILY(add_training_converters);
  ADD_FAMILY(add_transform_converters);
  ADD_FAMILY(add_tree_converters);
  ADD_FAMILY(add_unary_converters);
  ADD_FAMILY(add_window_converters);
  return table;
}

#undef ADD_FAMILY

const ConverterTable& builtin_converters() {
  const ForkDelay delay;
  static const ConverterTable converters = all_families();
  return converters;
}

}  // namespace ferrule::onnx
