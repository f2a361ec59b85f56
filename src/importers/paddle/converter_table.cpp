#include "importers/paddle/converter_table.h"

#include "importers/common/common.h"
#include "os/fork.h"

namespace ferrule::paddle {

// One for each family, defined at the end of its file.
void add_activation_converters(ConverterTable& table);
void add_arithmetic_converters(ConverterTable& table);
void add_array_converters(ConverterTable& table);
void add_box_converters(ConverterTable& table);
void add_control_flow_converters(ConverterTable& table);
void add_convolution_converters(ConverterTable& table);
void add_generator_converters(ConverterTable& table);
void add_indexing_converters(ConverterTable& table);
void add_normalisation_converters(ConverterTable& table);
void add_pooling_converters(ConverterTable& table);
void add_product_converters(ConverterTable& table);
void add_quantization_converters(ConverterTable& table);
void add_recurrent_converters(ConverterTable& table);
void add_reduction_converters(ConverterTable& table);
void add_region_converters(ConverterTable& table);
void add_resampling_converters(ConverterTable& table);
void add_shape_converters(ConverterTable& table);
void add_slicing_converters(ConverterTable& table);
void add_sorting_converters(ConverterTable& table);
void add_suppression_converters(ConverterTable& table);

namespace {

void find_unsupported(Format format, const Block& block, std::map<std::string, Names>& labels) {
  for (const Operation& operation : block.operations) {
    if (builtin_converters().find(format, operation.op) == nullptr) labels[operation.op].push_back(operation.label);
    for (const Block& inner : operation.blocks) find_unsupported(format, inner, labels);
  }
}

}  // namespace

void ConverterTable::add(Spelling name, Words operands, Words results, const Convert& convert) {
  for (const auto& [format, names] : {std::pair(Format::Json, name.json), std::pair(Format::Pdmodel, name.pdmodel)}) {
    for (const std::string_view op : split(names)) {
      const bool is_new = converters_.emplace(Key(format, op), Converter{operands, results, convert}).second;
      if (!is_new) throw internal_error("{} has two converters", op);
    }
  }
}

const Converter* ConverterTable::find(Format format, const std::string& op) const {
  const auto found = converters_.find({format, op});
  return found == converters_.end() ? nullptr : &found->second;
}

const ConverterTable& builtin_converters() {
  const ForkDelay delay;
  static const ConverterTable filled = [] {
    ConverterTable table;
    add_activation_converters(table);
    add_arithmetic_converters(table);
    add_array_converters(table);
    add_box_converters(table);
    add_control_flow_converters(table);
    add_convolution_converters(table);
    add_generator_converters(table);
    add_indexing_converters(table);
    add_normalisation_converters(table);
    add_pooling_converters(table);
    add_product_converters(table);
    add_quantization_converters(table);
    add_recurrent_converters(table);
    add_reduction_converters(table);
    add_region_converters(table);
    add_resampling_converters(table);
    add_shape_converters(table);
    add_slicing_converters(table);
    add_sorting_converters(table);
    add_suppression_converters(table);
    return table;
  }();
  return filled;
}

void check_support(const Model& model) {
  std::map<std::string, Names> labels;
  find_unsupported(model.format, model.main, labels);
  if (!labels.empty()) throw unsupported_operators(labels).with_help("`ferrule list ops` shows those that it does");
}

}  // namespace ferrule::paddle
