// Operators that read and write at positions that come from data.
#include "importers/common/indexing.h"
#include "importers/common/formulas.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

Value convert_gather(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("Axis axis dim", 0);
  const Value index = node.input("Index");
  const Value list = index.rank() == 2 ? ops::squeeze(index, {1}) : index;
  return ops::gather(x, ops::check_indices(list, x.dim(axis)), axis);
}

Value convert_gather_nd(const NodeContext& node) { return idioms::gather_nd(node.input(), node.input("Index")); }

Value convert_take_along_axis(const NodeContext& node) {
  const Value x = node.input("Input");
  const int64_t axis = node.integer("Axis axis");
  return ops::gather_elements(x, ops::check_indices(node.input("Index"), x.dim(axis)), axis);
}

Value convert_index_sample(const NodeContext& node) {
  return ops::gather_elements(node.input(), ops::check_indices(node.input("Index"), node.input().dim(1)), 1);
}

/// The padding index gives zeros, whatever its row holds.
Value convert_embedding(const NodeContext& node) {
  const Value table = node.input("W");
  ops::require_rank(table, 2, "the table");
  Value ids = ops::check_indices(node.input("Ids"), table.dim(0));
  if (node.source().op == "lookup_table") ids = ops::squeeze(ids, {-1});
  const Value rows = ops::gather(table, ids, 0);
  if (node.integer("padding_idx", -1) == -1) return rows;
  return ops::select(ops::unsqueeze(ops::equal(ids, node.scalar("padding_idx", DType::I64)), {-1}), 0, rows);
}

Value convert_non_zero(const NodeContext& node) {
  return ops::transpose(idioms::non_zero(ops::cast(node.input("Condition"), DType::Bool)), {1, 0});
}

Value convert_masked_select(const NodeContext& node) {
  const Shape shape = ops::broadcast_shape(node.input().shape(), node.input("Mask").shape());
  const auto flat = [&](Words name) { return idioms::flattened(ops::broadcast(node.input(name), shape)); };
  return ops::gather(flat("X"), idioms::true_positions(flat("Mask")), 0);
}

Value convert_repeat_interleave(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value x = node.input();
  const int64_t axis = node.integer("axis dim", 0);
  if (!node.has("RepeatsTensor")) {
    const Dim times = node.size("repeats Repeats");
    return ops::gather(x, ops::iota(graph, x.dim(axis) * times) / ops::size_value(graph, times), axis);
  }
  return ops::gather(x, idioms::run_numbers(ops::with_shape(node.input("RepeatsTensor"), {x.dim(axis)}, "the counts")),
                     axis);
}

/// Writes or combines whole slices of one axis.
Value scatter_slices(Value x, Value index, Value updates, int64_t axis, std::string combine) {
  const Value places = ops::along_axis(ops::check_indices(idioms::flattened(index), x.dim(axis)), axis, x.rank());
  Shape shape = x.shape();
  shape[normalise_axis(axis, x.rank())] = product(index.shape());
  return idioms::scatter(x, ops::broadcast(places, shape), ops::broadcast(updates, shape), axis, std::move(combine));
}

/// Without `overwrite`, a row becomes the sum of its updates. Updates past the last index are not used.
Value convert_scatter(const NodeContext& node) {
  const Value x = node.input();
  const Value index = node.input("Ids");
  Value updates = node.input("Updates");
  if (updates.rank() == x.rank()) updates = ops::slice_axis(updates, 0, int64_t{0}, product(index.shape()));
  if (node.flag("overwrite", true)) return scatter_slices(x, index, updates, 0, "replace");
  return scatter_slices(scatter_slices(x, index, ops::scalar_like(x, 0), 0, "replace"), index, updates, 0, "add");
}

Value convert_index_add(const NodeContext& node) {
  return scatter_slices(node.input(), node.input("Index"), node.input("AddValue"), node.integer("axis", 0), "add");
}

Value convert_scatter_nd_add(const NodeContext& node) {
  return idioms::scatter_nd(node.input(), node.input("Index"), node.input("Updates"), "add");
}

Value convert_put_along_axis(const NodeContext& node) {
  Value x = node.input("Input");
  const int64_t axis = node.integer("Axis axis");
  const Value places = ops::check_indices(node.input("Index"), x.dim(axis));
  Value updates = node.input("Value");
  if (updates.rank() == places.rank()) {
    updates = ops::slice(updates, Shape(places.rank(), 0), places.shape(), Shape(places.rank(), 1));
  }
  updates = ops::broadcast(updates, places.shape());
  const std::string reduce = node.choice("Reduce reduce", "assign add mul multiply mean amax amin");
  if (reduce == "assign") return ops::scatter(x, places, updates, axis);

  const std::string combine = reduce == "amax"       ? "max"
                              : reduce == "amin"     ? "min"
                              : reduce == "multiply" ? "mul"
                                                     : reduce;
  if (!node.flag("Include_self include_self", true)) {
    if (combine == "mean") throw unsupported_error("a mean without `include_self` is not supported");
    // Any one of an element's updates is neutral in their minimum or maximum.
    const Value neutral = ops::broadcast(ops::scalar_like(x, combine == "mul" ? 1 : 0), places.shape());
    x = ops::scatter(x, places, combine == "max" || combine == "min" ? updates : neutral, axis);
  }
  return idioms::scatter(x, places, updates, axis, combine);
}

/// The indices, broadcast and stacked on a last axis. A mask stands for the coordinates at which it is true.
Value index_tuples(const Values& indices) {
  Values columns;
  for (const Value index : indices) {
    if (index.dtype() != DType::Bool) {
      columns.push_back(ops::cast(index, DType::I64));
      continue;
    }
    const Value coordinates = idioms::non_zero(index);
    for (int64_t axis = 0; axis < index.rank(); ++axis) columns.push_back(ops::entry(coordinates, 0, axis));
  }
  Shape shape;
  for (const Value column : columns) shape = ops::broadcast_shape(shape, column.shape());
  for (Value& column : columns) column = ops::unsqueeze(ops::broadcast(column, shape), {-1});
  return ops::concat(std::move(columns), -1);
}

Value convert_index_put(const NodeContext& node) {
  const Value x = node.input("x");
  const Values indices = node.inputs("indices");
  const Value value = node.input("value");
  const Value mask = indices.front();
  if (indices.size() == 1 && mask.dtype() == DType::Bool && mask.rank() <= x.rank() && product(value.shape()).is(1)) {
    // One number under one mask needs no list of positions.
    Shape shape = x.shape();
    std::fill(shape.begin() + mask.rank(), shape.end(), int64_t{1});
    const Value whole = ops::with_shape(mask, idioms::sizes_between(x, 0, mask.rank()), "the mask");
    const Value number = ops::reshape(value, {});
    return ops::select(ops::reshape(whole, shape), node.flag("accumulate") ? x + number : number, x);
  }
  const Value tuples = index_tuples(indices);
  const int64_t length = *tuples.dim(-1).integer();
  if (length > x.rank()) throw model_error("{} indices do not fit the shape {}", length, to_string(x.shape()));
  const Shape shape =
      ops::joined({idioms::sizes_between(tuples, 0, tuples.rank() - 1), idioms::sizes_between(x, length, x.rank())});
  Shape padded = shape;
  padded.insert(padded.begin(), std::max<int64_t>(value.rank() - std::ssize(shape), 0), int64_t{1});
  return idioms::scatter_nd(x, tuples, ops::reshape(ops::broadcast(value, padded), shape),
                            node.flag("accumulate") ? "add" : "replace");
}

}  // namespace

void add_indexing_converters(ConverterTable& table) {
  table.add({"embedding", "lookup_table lookup_table_v2"}, "Ids W", convert_embedding);
  table.add("gather index_select", "X Index Axis", convert_gather);
  table.add("gather_nd", "X Index", convert_gather_nd);
  table.add("index_add", "X Index AddValue", convert_index_add);
  table.add("index_put", "x indices value", "out", convert_index_put);
  table.add("index_sample", "X Index", convert_index_sample);
  table.add("masked_select", "X Mask", "Y", convert_masked_select);
  table.add({"nonzero", "where_index"}, "Condition", convert_non_zero);
  table.add("put_along_axis", "Input Index Value", "Result", convert_put_along_axis);
  table.add({"repeat_interleave repeat_interleave_with_tensor_index", "repeat_interleave"}, "X RepeatsTensor",
            convert_repeat_interleave);
  table.add("scatter", "X Ids Updates", convert_scatter);
  table.add("scatter_nd_add", "X Index Updates", convert_scatter_nd_add);
  table.add("take_along_axis", "Input Index", "Result", convert_take_along_axis);
}

}  // namespace ferrule::paddle
