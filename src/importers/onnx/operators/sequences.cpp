#include <algorithm>
#include <numeric>

#include "importers/common/handles.h"
#include "importers/common/regions.h"
#include "importers/onnx/converter_table.h"
#include "loop/simplify.h"
#include "ops/library.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

/// A split into more parts is left to run time.
constexpr int64_t max_listed_parts = 256;

Item convert_construct(const NodeContext& node) { return sequence_of(node.input(0).dtype(), node.inputs()); }
Item convert_empty(const NodeContext& node) { return sequence_of(node.dtype("dtype", DType::F32), {}); }
Item convert_at(const NodeContext& node) { return sequence_at(node.graph(), node.item(0), node.size(node.input(1))); }

Value convert_length(const NodeContext& node) {
  return ops::size_value(node.graph(), sequence_length(node.graph(), node.item(0)));
}

Item convert_insert(const NodeContext& node) {
  const Dim position = node.optional_input(2) ? node.size(node.input(2)) : Dim();
  return sequence_insert(node.graph(), node.item(0), node.item(1), position);
}

Item convert_erase(const NodeContext& node) {
  return sequence_erase(node.graph(), node.item(0),
                        node.optional_input(1) ? node.size(node.input(1)) : Dim(int64_t{-1}));
}

Item convert_concat_from_sequence(const NodeContext& node) {
  return sequence_concat(node.graph(), node.item(0), node.integer("axis"), node.flag("new_axis"));
}

/// An int64 vector.
Value part_lengths(const NodeContext& node, const Dim& total) {
  const Value split = node.optional_input(1);
  if (split && split.rank() > 0) {
    ops::require_rank(split, 1, "the lengths");
    return ops::cast(split, DType::I64);
  }
  GraphBuilder& graph = node.graph();
  const Dim length = split ? node.size(split, {1, INT64_MAX}) : Dim(int64_t{1});
  if (length->bounds.max < 1) throw model_error("the length of a part must be positive");
  const Value starts = ops::iota(graph, loop::floor_div(total - 1, length) + 1) * ops::size_value(graph, length);
  return ops::min(ops::size_value(graph, total) - starts, ops::size_value(graph, length));
}

Item convert_split_to_sequence(const NodeContext& node) {
  Value x = node.input(0);
  const int64_t axis = normalise_axis(node.integer("axis", 0), x.rank());
  const bool keeps_axis = node.optional_input(1) || node.flag("keepdims", true);
  const Value lengths = part_lengths(node, x.dim(axis));
  Shape shape = x.shape();

  if (lengths.dim(0).integer().value_or(INT64_MAX) <= max_listed_parts && (lengths.contents() || lengths.constant())) {
    const std::vector<Dim> sizes = node.sizes(lengths);
    shape[axis] = loop::simplify(std::accumulate(sizes.begin(), sizes.end(), Dim(int64_t{0})));
    x = ops::with_shape(x, shape, "the tensor to split");
    Values parts;
    Dim start = int64_t{0};
    for (const Dim& size : sizes) {
      parts.push_back(keeps_axis ? ops::slice_axis(x, axis, start, size) : slice_at(x, axis, start));
      start = loop::simplify(start + size);
    }
    return sequence_of(x.dtype(), std::move(parts));
  }
  shape[axis] = node.optional_input(1) ? Dim() : loop::simplify(1);
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  return call_for_item(node.graph(), "library.sequence.split", {x, lengths}, {axis, keeps_axis},
                       {.dtype = x.dtype(), .shapes = {shape}, .is_sequence = true});
}

Items convert_map(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Graph& body = node.subgraph("body");
  Items inputs;
  for (size_t i = 0; i < node.input_count(); ++i) {
    const Item input = node.item(i);
    // A handle is made once, and not on each trip.
    inputs.push_back(input.is_tensor() ? input : carried_item(handle_of(graph, input), sequence_type(input)));
  }
  Items outputs;
  for (const ValueInfo& output : body.outputs) outputs.push_back(sequence_of(output.dtype, {}));

  const Value always = ops::scalar(graph, DType::Bool, 1);
  return import_loop(sequence_length(graph, node.item(0)), always, outputs, [&](const Dim& trip, const Items& so_far) {
    Items arguments;
    for (const Item& input : inputs) arguments.push_back(input.is_tensor() ? input : sequence_at(graph, input, trip));
    const Items results = node.import_subgraph(body, std::move(arguments));
    Items next = {always};
    for (size_t i = 0; i < results.size(); ++i) next.push_back(sequence_insert(graph, so_far[i], results[i]));
    return next;
  });
}

/// An optional that is known to hold something is just that thing.
Item convert_optional(const NodeContext& node) {
  if (node.item(0)) return node.item(0);
  const ValueInfo& type = node.type("type");
  return call_for_item(node.graph(), "library.value.none", {}, {}, {type.dtype, {}, type.is_sequence, true});
}

bool is_optional(const Item& item) { return item.held && item.held->is_optional; }

Value convert_has_element(const NodeContext& node) {
  const Item item = node.item(0);
  if (!is_optional(item)) return ops::scalar(node.graph(), DType::Bool, item ? 1 : 0);
  return ops::call_library(node.graph(), "library.value.exists", {item.value}, {}, {DType::Bool, {}});
}

Item convert_get_element(const NodeContext& node) {
  Item item = node.item(0);
  ItemType type = type_of(item);
  if (!type.is_optional) return item;
  type.is_optional = false;
  return call_for_item(node.graph(), "library.value.unwrap", {item.value}, {}, std::move(type));
}

}  // namespace

void add_sequence_converters(ConverterTable& table) {
  table.add("ConcatFromSequence", 11, convert_concat_from_sequence);
  table.add("Optional", 15, convert_optional);
  table.add("OptionalGetElement", 15, convert_get_element);
  table.add("OptionalHasElement", 15, convert_has_element);
  table.add("SequenceAt", 11, convert_at);
  table.add("SequenceConstruct", 11, convert_construct);
  table.add("SequenceEmpty", 11, convert_empty);
  table.add("SequenceErase", 11, convert_erase);
  table.add("SequenceInsert", 11, convert_insert);
  table.add("SequenceLength", 11, convert_length);
  table.add("SequenceMap", 17, convert_map);
  table.add("SplitToSequence", 11, convert_split_to_sequence);
}

}  // namespace ferrule::onnx
