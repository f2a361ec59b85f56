#include "importers/paddle/converter_table.h"

#include "importers/common/common.h"
#include "os/fork.h"

namespace ferrule::paddle {

// One for each family, defined at the end of its file.
void add_arithmetic_converters(ConverterTable& table);
void add_control_flow_converters(ConverterTable& table);
void add_layer_converters(ConverterTable& table);
void add_selection_converters(ConverterTable& table);
void add_shape_converters(ConverterTable& table);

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
    add_arithmetic_converters(table);
    add_control_flow_converters(table);
    add_layer_converters(table);
    add_selection_converters(table);
    add_shape_converters(table);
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
