#include "importers/paddle/block_importer.h"

#include "importers/common/common.h"
#include "importers/paddle/converter_table.h"
#include "ops/index_maps.h"

namespace ferrule::paddle {
namespace {

/// In the order of the converter's outputs, with an empty name for one that the operation does not have.
Names output_names(const Operation& operation, Words slots) {
  Names names;
  for (const std::string_view slot : split(slots)) {
    const auto found = operation.outputs.find(slot);
    if (found == operation.outputs.end() || found->second.empty()) {
      names.emplace_back();
    } else {
      names.insert(names.end(), found->second.begin(), found->second.end());
    }
  }
  return names;
}

}  // namespace

Values BlockImporter::import_block(const Block& block, const Names& arguments, const Values& values,
                                   const Names& results) {
  if (arguments.size() != values.size()) {
    throw model_error("it passes {} values to a block with {} arguments", values.size(), arguments.size());
  }
  Scope scope(scope_);
  const Origin origin = graph_.origin();
  for (size_t i = 0; i < values.size(); ++i) assign(arguments[i], values[i]);
  for (const Operation& operation : block.operations) import_operation(operation);

  Values outputs;
  for (const std::string& name : results) {
    const Values* found = find(name);
    if (found != nullptr && found->size() != 1) throw unsupported_error("the result \"{}\" is a list", name);
    outputs.push_back(found != nullptr ? found->front() : Value());
  }
  keep_checks_of_unread(scope.used, outputs);
  graph_.set_origin(origin);
  return outputs;
}

void BlockImporter::import_operation(const Operation& operation) {
  std::vector<SourceNode>& sources = graph_.info().sources;
  const auto [source, is_new] = sources_.emplace(&operation, sources.size());
  if (is_new) sources.push_back({operation.label, operation.op});
  const Origin origin{source->second};
  graph_.set_origin(origin);
  for (const auto& [slot, inputs] : operation.inputs) {
    for (const std::string& name : inputs) note_use(name);
  }
  try {
    const Converter& converter = *builtin_converters().find(format(), operation.op);
    Values values = converter.convert(NodeContext(*this, operation, converter.operands)).values;
    const Names names =
        format() == Format::Json ? operation.outputs.at("") : output_names(operation, converter.results);
    if (operation.returns_list) {
      scope_->variables[names.front()] = std::move(values);
      return;
    }
    for (size_t i = 0; i < std::min(names.size(), values.size()); ++i) {
      if (values[i] && !names[i].empty()) assign(names[i], values[i]);
    }
  } catch (const Error& error) {
    throw error.at(graph_.info().describe(origin));
  }
}

void BlockImporter::note_use(const std::string& name) {
  for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    const auto found = scope->variables.find(name);
    if (found == scope->variables.end()) continue;
    scope->used.insert(scope->used.end(), found->second.begin(), found->second.end());
    return;
  }
}

void BlockImporter::assign(const std::string& name, Value value) {
  // Paddle had no scalars until 2.5, and older models count on a vector of one where it now makes a scalar.
  if (const auto declared = model_.declared.find(name); value.rank() == 0 && declared != model_.declared.end()) {
    if (declared->second.shape == std::vector<int64_t>{1}) value = ops::unsqueeze(value, {0});
  }
  // Only the values of the main block can be fetched, and only the first that a variable holds.
  if (scope_->outer == nullptr && !scope_->variables.contains(name) && value.producer() != nullptr) {
    if (!value.name().empty() && !value.constant()) value = ops::identity(value);
    if (value.name().empty()) GraphBuilder::set_name(value, name);
  }
  scope_->variables[name] = {value};
}

const Values* BlockImporter::find(const std::string& name) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return &found->second;
  }
  return nullptr;
}

const Values& BlockImporter::look_up(const std::string& name) const {
  if (const Values* found = find(name)) return *found;
  throw model_error("no input, parameter or operator gives \"{}\" a value at inference", name);
}

}  // namespace ferrule::paddle
