#include "importers/paddle/fetching.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace ferrule::paddle {
namespace {

using NameSet = std::unordered_set<std::string>;

bool has_any(const NameSet& set, const Names& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

/// The variable behind each name that may be fetched.
std::map<std::string, std::string> fetchable_variables(const Model& model) {
  std::map<std::string, std::string> variables;
  for (const Variable& output : model.outputs) variables.emplace(output.external_name, output.name);
  for (const Variable& input : model.inputs) variables.emplace(input.external_name, input.name);
  for (const Variable& parameter : model.parameters) variables.emplace(parameter.name, parameter.name);
  for (const Operation& operation : model.main.operations) {
    for (const std::string& name : names_in(operation.outputs)) variables.emplace(name, name);
  }
  variables.erase("");
  return variables;
}

/// A branch, a loop or a write to an array may keep what a variable held, so every earlier assignment counts.
NameSet with_dependencies(NameSet needed, const Block& main) {
  for (size_t i = main.operations.size(); i-- > 0;) {
    if (!has_any(needed, names_in(main.operations[i].outputs))) continue;
    for (std::string& name : names_read_by(main.operations[i])) needed.insert(std::move(name));
  }
  return needed;
}

}  // namespace

void drop_unneeded_inputs(Model& model, std::span<const std::string> fetch) {
  if (fetch.empty()) return;
  const std::map<std::string, std::string> variables = fetchable_variables(model);
  NameSet fetched;
  for (const std::string& name : fetch) {
    // A wrong name is reported later, with near matches from the whole model.
    if (!variables.contains(name)) return;
    fetched.insert(variables.at(name));
  }
  const NameSet needed = with_dependencies(std::move(fetched), model.main);

  NameSet absent;
  for (const Variable& input : model.inputs) {
    if (!needed.contains(input.name)) absent.insert(input.name);
  }
  const auto is_absent = [&](const Variable& port) { return absent.contains(port.name); };
  std::erase_if(model.inputs, is_absent);
  for (Operation& operation : std::exchange(model.main.operations, {})) {
    if (has_any(absent, names_read_by(operation))) {
      for (std::string& name : names_in(operation.outputs)) absent.insert(std::move(name));
    } else {
      model.main.operations.push_back(std::move(operation));
    }
  }
  std::erase_if(model.outputs, is_absent);
  if (model.outputs.empty())
    model.outputs.push_back({.name = variables.at(fetch.front()), .external_name = fetch.front()});
}

}  // namespace ferrule::paddle
