#include <algorithm>

#include "importers/aten/archive.h"
#include "importers/aten/graph_importer.h"
#include "importers/aten/inputs.h"
#include "importers/aten/refusals.h"
#include "importers/common/common.h"
#include "importers/importer.h"

namespace ferrule::aten {
namespace {

/// The Python package passes the JSON alone, with the weights in memory beside it.
bool is_bare_json(const ModelSource& source) { return source.bytes.starts_with("{\"graph_module\""); }

bool is_exported_program(const ModelSource& source) { return is_bare_json(source) || is_archive(source); }

Model read_model(const ModelSource& source) try {
  Model model = is_bare_json(source) ? read_json(source.bytes) : read_archive(source);
  for (const auto& [name, weight] : source.given_weights) model.weights[name] = weight;
  return model;
} catch (const Error& error) {
  throw source.naming_file(error);
}

void check_support(const Model& model) {
  std::map<std::string, std::vector<std::string>> names;
  for (const Node* node : all_nodes(model.graph)) {
    if (!is_supported(node->op)) names[node->op].push_back(node->name);
  }
  if (names.empty()) return;
  throw unsupported_operators(names).with_help(
      "save `program.run_decompositions()`, which rewrites most operators as those that `ferrule list ops` shows");
}

GraphImporter::Variables variables_for(const Values& values) {
  GraphImporter::Variables variables;
  for (const Value value : values) variables.push_back(value ? std::make_shared<Variable>(value) : nullptr);
  return variables;
}

std::vector<DeclaredPort> user_ports(const Graph& graph, std::span<const Operand> items, std::span<const Role> roles) {
  std::vector<DeclaredPort> ports;
  for (size_t i = 0; i < items.size(); ++i) {
    if (roles[i].kind != Role::Kind::User || items[i].is_none()) continue;
    if (std::ranges::count(ports, roles[i].name, &DeclaredPort::name) > 0) {
      throw model_error("the name \"{}\" is used twice", roles[i].name);
    }
    ports.push_back(declare_port(graph, items[i], roles[i].name));
  }
  return ports;
}

ImportedModel interface_of(const Model& model) {
  return {.inputs = user_ports(model.graph, model.graph.inputs, model.input_roles),
          .outputs = user_ports(model.graph, model.graph.outputs, model.output_roles)};
}

/// The last value of the input at `place`, if the program changes it. A functional graph returns that, and any other
/// writes it in place.
Value update_of(const Model& model, size_t place, const GraphImporter::Variables& inputs,
                const GraphImporter::Variables& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Role& role = model.output_roles[i];
    if (role.kind == Role::Kind::Update && role.name == model.input_roles[place].name && results[i]) {
      return results[i]->read();
    }
  }
  return inputs[place] && inputs[place]->was_written() ? inputs[place]->read() : Value();
}

ImportedModel import_model(const ModelSource& source, const ImportOptions& options) {
  const Model model = read_model(source);
  check_support(model);
  ImportedModel imported = interface_of(model);
  std::vector<std::string> names;
  for (const DeclaredPort& input : imported.inputs) names.push_back(input.name);
  check_shape_names(options, names);

  GraphBuilder graph;
  const Inputs inputs = add_inputs(graph, model, options);
  const GraphImporter::Variables arguments = variables_for(inputs.values);
  const auto results = GraphImporter(model, graph, inputs.symbols, options.seed).import_graph(model.graph, arguments);

  Values outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (model.output_roles[i].kind == Role::Kind::User && results[i]) outputs.push_back(results[i]->read());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value update = update_of(model, i, arguments, results);
    if (!update || !arguments[i]) continue;
    const Role& role = model.input_roles[i];
    DeclaredPort port = declare_port(model.graph, model.graph.inputs[i], role.name + ".updated");
    outputs.push_back(update);
    imported.outputs.push_back(port);
    if (role.kind != Role::Kind::Weight) continue;
    port.name = role.name;
    port.has_default = true;
    imported.inputs.push_back(std::move(port));
  }
  if (outputs.empty()) throw model_error("it has no outputs");

  // The program takes its inputs in the order of the graph, where the weights come first.
  const auto place_of = [&](const DeclaredPort& port) {
    return std::ranges::find(model.input_roles, port.name, &Role::name);
  };
  std::ranges::stable_sort(imported.inputs, {}, place_of);
  names.clear();
  for (const DeclaredPort& output : imported.outputs) names.push_back(output.name);
  using enum GraphBuilder::DeadNodes;
  imported.program = graph.finish(std::move(outputs), std::move(names), options.fetch.empty() ? Drop : Keep);
  return imported;
}

std::vector<std::string> names_in(std::span<const Operand> items) {
  std::vector<std::string> names;
  for (const Operand& item : items) {
    if (!item.name.empty()) names.push_back(item.name);
  }
  return names;
}

Survey survey(const ModelSource& source, const ImportOptions& /*options*/) {
  const Model model = read_model(source);
  Survey survey{interface_of(model)};
  for (const Node* node : all_nodes(model.graph)) {
    std::vector<std::string> inputs;
    for (const Argument& argument : node->arguments)
      std::ranges::move(names_in(argument.items), std::back_inserter(inputs));
    survey.nodes.push_back({node->name, node->op, inputs, names_in(node->outputs), is_supported(node->op)});
  }
  for (const auto& [name, weight] : model.weights) survey.weights.push_back(weight);
  return survey;
}

std::vector<SupportedOperator> list_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [op, converter] : builtin_converters().all()) operators.push_back({"pytorch", op});
  return operators;
}

}  // namespace

std::map<std::string, std::string> refusals_in(std::string_view json) {
  Model model = read_json(json);
  // An input of a kind that Ferrule lacks is a reason to refuse only the nodes that read it.
  for (size_t i = 0; i < model.input_roles.size(); ++i) {
    const auto meta = model.graph.tensors.find(model.graph.inputs[i].name);
    if (meta != model.graph.tensors.end() && !meta->second.unsupported.empty()) model.input_roles[i] = {};
  }
  GraphBuilder graph;
  const Inputs inputs = add_inputs(graph, model, {});
  GraphImporter::Refusals refusals;
  GraphImporter(model, graph, inputs.symbols, {}).import_graph(model.graph, variables_for(inputs.values), &refusals);
  return refusals;
}

}  // namespace ferrule::aten

ferrule::Importer ferrule::aten_importer() {
  return {.name = "pytorch",
          .probe = aten::is_exported_program,
          .read = ffi::Function::typed(aten::import_model),
          .survey = aten::survey,
          .operators = aten::list_operators};
}
