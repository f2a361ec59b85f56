// Tensor arrays, which are what the lists of a Python model become when it has loops.
#include "importers/paddle/operators/arrays.h"
#include "importers/common/handles.h"
#include "importers/common/idioms.h"
#include "importers/common/regions.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

Value truth_of(GraphBuilder& graph, const Dim& condition) {
  return ops::from_contents(graph, DType::Bool, {loop::simplify(condition)}, {});
}

Item convert_create_array(const NodeContext& node) { return sequence_of(node.dtype("dtype", DType::F32), {}); }

Value convert_array_length(const NodeContext& node) {
  return ops::shape_value(node.graph(), {sequence_length(node.graph(), node.item())});
}

Item convert_array_read(const NodeContext& node) {
  return sequence_at(node.graph(), node.item(), node.size("I", signed_sizes));
}

/// Replaces a tensor, or adds one at the end. In .pdmodel the array is named only as the output.
Item convert_array_write(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Names outputs = names_in(node.source().outputs);
  const Item array = node.format() == Format::Json ? node.item("Array")
                     : outputs.empty()             ? Item()
                                                   : node.variable(outputs.front());
  const Dim position = node.size("I", signed_sizes);
  const auto appended = [&] { return Items{sequence_insert(graph, array, node.input())}; };
  const auto replaced = [&] {
    return Items{sequence_insert(graph, sequence_erase(graph, array, position), node.input(), position)};
  };
  return import_branch(truth_of(graph, position == sequence_length(graph, array)), appended, replaced).front();
}

Items convert_array_pop(const NodeContext& node) {
  const Dim position = node.size("index", signed_sizes);
  return {sequence_erase(node.graph(), node.item(), position), sequence_at(node.graph(), node.item(), position)};
}

/// A loop of `count` trips that builds an array.
Item array_of(GraphBuilder& graph, const Dim& count, DType dtype, FunctionRef<Item(const Dim&)> tensor_at) {
  const Value always = ops::scalar(graph, DType::Bool, 1);
  const auto trip = [&](const Dim& number, const Items& so_far) {
    return Items{always, sequence_insert(graph, so_far.front(), tensor_at(number))};
  };
  return import_loop(count, always, {sequence_of(dtype, {})}, trip).front();
}

Item convert_array_to_tensor(const NodeContext& node) {
  return sequence_concat(node.graph(), node.item(), node.integer("axis", 0), node.flag("use_stack"));
}

Item array_element(const NodeContext& node) {
  return sequence_at(node.graph(), node.item("Input"), node.size("StartsTensor StartsTensorList starts", signed_sizes));
}

Item array_range(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Item array = node.item("Input");
  const DType dtype = sequence_type(array).dtype;
  const idioms::Span span =
      idioms::span_of(sequence_length(graph, array), node.size("StartsTensor StartsTensorList starts", signed_sizes),
                      node.size("EndsTensor EndsTensorList ends", signed_sizes), int64_t{1},
                      [](const Dim& number) { return loop::can_prove(number >= 0); });
  const Dim start = loop::simplify(span.start);
  const Dim length = loop::simplify(span.length);
  if (array.tensors && start.integer() && length.integer()) {
    const auto first = array.tensors->begin() + *start.integer();
    return sequence_of(dtype, {first, first + *length.integer()});
  }
  // A handle is made once, and not on each trip.
  const Item held = carried_item(handle_of(graph, array), sequence_type(array));
  return array_of(graph, length, dtype, [&](const Dim& number) { return sequence_at(graph, held, start + number); });
}

}  // namespace

Item slice_array(const NodeContext& node) {
  return node.has("decrease_axis") ? array_element(node) : array_range(node);
}

void add_array_converters(ConverterTable& table) {
  table.add({"array_length", "lod_array_length"}, convert_array_length);
  table.add({"array_pop", ""}, convert_array_pop);
  table.add({"array_read", "read_from_array"}, "X I", convert_array_read);
  table.add({"array_to_tensor", "tensor_array_to_tensor"}, convert_array_to_tensor);
  table.add({"array_write", "write_to_array"}, "Array X I", convert_array_write);
  table.add({"create_array", ""}, convert_create_array);
  table.add({"slice_array", ""}, "Input StartsTensor EndsTensor", array_range);
  table.add({"slice_array_dense", ""}, "Input StartsTensor", array_element);
}

}  // namespace ferrule::paddle
