#include "importers/onnx/ports.h"

#include <algorithm>

#include "importers/common/common.h"
#include "importers/common/handles.h"
#include "ops/library.h"
#include "ops/sources.h"

namespace ferrule::onnx {
namespace {

DeclaredPort declare(const ValueInfo& info, std::string_view side) {
  if (!info.unsupported_type.empty()) {
    throw unsupported_error("the {} \"{}\" is {}, which is not supported", side, info.name, info.unsupported_type);
  }
  if (info.name.empty()) throw model_error("an {} has no name", side);
  return static_cast<const DeclaredPort&>(info);
}

}  // namespace

void declare_ports(const Graph& main, const ImportOptions& options, ImportedModel& imported) {
  std::vector<std::string> names;
  for (const ValueInfo& input : main.inputs) {
    DeclaredPort& port = imported.inputs.emplace_back(declare(input, "input"));
    if (!input.has_type && !input.has_default) throw model_error("the input \"{}\" has no type", input.name);
    if (input.has_default) port.dtype = main.initializers.at(input.name).dtype();
    names.push_back(input.name);
  }
  for (const ValueInfo& output : main.outputs) imported.outputs.push_back(declare(output, "output"));
  if (main.outputs.empty()) throw model_error("the model has no outputs");
  check_shape_names(options, names);
}

Items add_inputs(const Graph& main, const ImportOptions& options, Specialisation& specialisation, GraphBuilder& graph,
                 ImportedModel& imported) {
  const auto is_read_at_run_time = [&](const ValueInfo& input) {
    const bool is_given = run_input(options, input.name) != nullptr;
    return !specialisation.fixes_value(input.name) && (is_given || !input.has_default);
  };
  std::vector<ValueInfo> read;
  std::ranges::copy_if(main.inputs, std::back_inserter(read), is_read_at_run_time);
  const std::map<std::string, Shape> shapes = input_shapes(main, read, options, specialisation, graph);

  Items items;
  for (size_t i = 0; i < main.inputs.size(); ++i) {
    const DeclaredPort& port = imported.inputs[i];
    Item& item = items.emplace_back();
    if (specialisation.fixes_value(port.name)) {
      const ffi::Any* given = run_input(options, port.name);
      if (given == nullptr) throw input_error("the input \"{}\" is missing", port.name);
      item = ops::constant(graph, imported.assumed_values[port.name] = given->tensor().copy());
    } else if (!port.is_tensor()) {
      item = carried_item(graph.add_input(port.name, ops::handle_type()), declared_type(port));
    } else if (shapes.contains(port.name)) {
      item = graph.add_input(port.name, {port.dtype, shapes.at(port.name)});
      specialisation.add_input(item.value);
    }
  }
  return items;
}

void add_outputs(const Items& results, GraphBuilder& graph, ImportedModel& imported) {
  Values values;
  std::vector<std::string> names;
  for (size_t i = 0; i < results.size(); ++i) {
    const ItemType type = type_of(results[i]);
    const auto detached = [&] {
      return ops::call_library(graph, "library.value.detach", {handle_of(graph, results[i])}, {}, ops::handle_type());
    };
    values.push_back(type.is_tensor() ? results[i].value : detached());
    names.push_back(imported.outputs[i].name);
    if (!type.shapes.empty()) imported.outputs[i].dtype = type.dtype;
    imported.outputs[i].is_sequence = type.is_sequence;
    imported.outputs[i].key_dtype = type.key_dtype;
  }
  imported.program = graph.finish(std::move(values), std::move(names));
}

}  // namespace ferrule::onnx
