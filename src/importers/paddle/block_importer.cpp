#include "importers/paddle/block_importer.h"

#include <algorithm>

#include "importers/common/common.h"
#include "importers/common/handles.h"
#include "importers/paddle/converter_table.h"
#include "ops/broadcast.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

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

/// Paddle 2 gives this number to a Python variable that has no value before a loop or branch.
bool is_undefined(Value value) {
  const Tensor& known = value.constant();
  return known && known.size() == 1 && static_cast<float>(known.at(0).real()) == 1.77113e27F;
}

Value zeros_as_declared(GraphBuilder& graph, const Variable& variable) {
  Axes shape = variable.shape;
  for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
  return ops::broadcast(ops::scalar(graph, variable.dtype, 0), to_shape(shape));
}

Values values_in(const Items& items) {
  Values values;
  for (const Item& item : items) {
    if (item.value) values.push_back(item.value);
    if (item.tensors) values.insert(values.end(), item.tensors->begin(), item.tensors->end());
  }
  return values;
}

}  // namespace

Items BlockImporter::import_block(const Block& block, const Names& arguments, const Items& values,
                                  const Names& results) {
  if (arguments.size() != values.size()) {
    throw model_error("it passes {} values to a block with {} arguments", values.size(), arguments.size());
  }
  Scope scope(scope_);
  const Origin origin = graph_.origin();
  for (const auto& [name, dtype] : block.arrays) assign(name, sequence_of(dtype, {}));
  for (size_t i = 0; i < values.size(); ++i) assign(arguments[i], values[i]);
  for (const Operation& operation : block.operations) import_operation(operation);

  Items outputs;
  for (const std::string& name : results) {
    const Items* found = find(name);
    if (found != nullptr && found->size() != 1) throw unsupported_error("the result \"{}\" is a list", name);
    outputs.push_back(found != nullptr ? found->front() : Item());
  }
  keep_checks_of_unread(scope.used, values_in(outputs));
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
    const Items results = converter.convert(NodeContext(*this, operation, converter.operands)).items;
    assign_results(operation,
                   format() == Format::Json ? operation.outputs.at("") : output_names(operation, converter.results),
                   results);
  } catch (const Error& error) {
    throw error.at(graph_.info().describe(origin));
  }
}

void BlockImporter::note_use(const std::string& name) {
  for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    const auto found = scope->variables.find(name);
    if (found == scope->variables.end()) continue;
    for (const Item& item : found->second) {
      if (item.is_tensor()) scope->used.push_back(item.value);
    }
    return;
  }
}

/// A list takes as many results as the file says, or all that are left if it is the last output.
void BlockImporter::assign_results(const Operation& operation, const Names& names, const Items& results) {
  std::span<const Item> rest = results;
  for (const std::string& name : names) {
    const auto list = operation.list_lengths.find(name);
    const bool is_list = list != operation.list_lengths.end();
    const size_t wanted = !is_list ? 1 : &name == &names.back() ? rest.size() : list->second;
    const std::span own = rest.first(std::min(wanted, rest.size()));
    rest = rest.subspan(own.size());
    if (is_list) {
      scope_->variables[name] = Items(own.begin(), own.end());
    } else if (!own.empty() && own.front() && !name.empty()) {
      assign(name, own.front());
    }
  }
}

void BlockImporter::assign(const std::string& name, const Item& item) {
  if (item.held && item.held->has_open_rank())
    throw unsupported_error("the rank of \"{}\" is decided at run time", name);
  const Item held = item.is_tensor() ? named(name, item.value) : item;
  scope_->variables[name] = {held};
}

Value BlockImporter::named(const std::string& name, Value value) {
  const bool stands_in = is_undefined(value);
  if (const auto declared = model_.declared.find(name); declared != model_.declared.end()) {
    if (stands_in) value = zeros_as_declared(graph_, declared->second);
    // Paddle had no scalars until 2.5, and older models count on a vector of one where it now makes a scalar.
    if (value.rank() == 0 && declared->second.shape == std::vector<int64_t>{1}) value = ops::unsqueeze(value, {0});
  }
  // Only the values of the main block can be fetched, and only the first that a variable holds.
  if (scope_->outer == nullptr && !scope_->variables.contains(name) && value.producer() != nullptr) {
    if (!value.name().empty() && !value.constant()) value = ops::identity(value);
    if (value.name().empty()) GraphBuilder::set_name(value, name);
  }
  if (stands_in) placeholders_.insert(value.id());
  return value;
}

const Items* BlockImporter::find(const std::string& name) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return &found->second;
  }
  return nullptr;
}

const Items& BlockImporter::look_up(const std::string& name) const {
  if (const Items* found = find(name)) return *found;
  throw model_error("no input, parameter or operator gives \"{}\" a value at inference", name);
}

}  // namespace ferrule::paddle
