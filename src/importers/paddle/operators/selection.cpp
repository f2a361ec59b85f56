// Operators that pick out elements: by position, by index tensors, or by rank.
#include <algorithm>

#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t max_parts = 1 << 16;

bool is_never_negative(const Dim& number) { return loop::can_prove(number >= 0); }

/// An axis in `decrease_axis` is indexed, as in x[i], and so goes away.
Value convert_slice(const NodeContext& node) {
  Value x = node.input("Input");
  const Axes axes = node.integers("axes");
  const Axes indexed = ops::normalise_axes(node.integers("decrease_axis"), x.rank());
  const Shape starts = node.sizes("StartsTensor StartsTensorList starts", signed_sizes);
  const Shape ends = node.sizes("EndsTensor EndsTensorList ends", signed_sizes);
  Shape steps = node.sizes("StridesTensor StridesTensorList strides", signed_sizes);
  if (steps.empty()) steps.assign(axes.size(), int64_t{1});
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    throw model_error("it has {} starts, {} ends and {} steps for {} axes", starts.size(), ends.size(), steps.size(),
                      axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalise_axis(axes[i], x.rank());
    if (std::ranges::count(indexed, axis) > 0) {
      x = ops::slice_axis(x, axis, loop::select(starts[i] < 0, starts[i] + x.dim(axis), starts[i]), 1);
      continue;
    }
    // Paddle 2 ends a slice that runs backwards past the first element with -1.
    const bool has_old_ends = node.format() == Format::Pdmodel;
    const Dim end = has_old_ends ? loop::select(steps[i] < 0 && ends[i] == -1, signed_sizes.min, ends[i]) : ends[i];
    x = idioms::slice(x, {axis}, {starts[i]}, {end}, {steps[i]}, &is_never_negative);
  }
  return ops::squeeze(x, indexed);
}

/// One of the `sections` may be -1, for what the others leave.
Values convert_split(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("AxisTensor axis", 0);
  Shape sizes = node.sizes("SectionsTensorList sections", {-1, loop::max_size});
  if (sizes.empty()) {
    const int64_t count = node.integer("num");
    if (count < 1 || count > max_parts) throw model_error("it cannot make {} parts, only 1 to {}", count, max_parts);
    sizes.assign(count, loop::floor_div(x.dim(axis), count));
  }
  Dim rest = x.dim(axis);
  for (const Dim& size : sizes) rest = loop::simplify(rest - loop::max(size, 0));
  for (Dim& size : sizes) size = loop::simplify(loop::select(size == -1, rest, size));
  return idioms::split(x, axis, sizes);
}

Values convert_unbind(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const std::optional<int64_t> count = x.dim(axis).integer();
  if (!count || *count > max_parts) {
    throw unsupported_error("the size of axis {} must be known when compiling, and at most {}", axis, max_parts)
        .with_help("fix it with the `shapes` option");
  }
  Values parts;
  for (int64_t i = 0; i < *count; ++i) parts.push_back(ops::entry(x, axis, i));
  return parts;
}

Value convert_flip(const NodeContext& node) {
  Value x = node.input();
  for (const int64_t axis : node.integers("axis")) x = idioms::flipped(x, axis);
  return x;
}

Value convert_roll(const NodeContext& node) {
  const Shape shifts = node.sizes("ShiftsTensor shifts", signed_sizes);
  const Axes axes = node.has("axis") ? node.integers("axis") : Axes{0};
  if (shifts.size() != axes.size()) throw model_error("it has {} shifts for {} axes", shifts.size(), axes.size());
  Value x = node.has("axis") ? node.input() : ops::reshape(node.input(), {product(node.input().shape())});
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value source = ops::iota(node.graph(), x.dim(axes[i])) - ops::size_value(node.graph(), shifts[i]);
    const Value size = ops::size_value(node.graph(), x.dim(axes[i]));
    x = ops::gather(x, ops::elementwise(loop::Operation::FloorMod, {source, size}), axes[i]);
  }
  return ops::reshape(x, node.input().shape());
}

Value convert_triangle(const NodeContext& node) {
  const Value x = node.input();
  const Value rows = ops::unsqueeze(ops::iota(node.graph(), x.dim(-2)), {1});
  const Value offset = ops::iota(node.graph(), x.dim(-1)) - rows;
  const Value diagonal = node.scalar("diagonal", DType::I64, 0);
  return ops::select(node.flag("lower", node.source().op == "tril") ? offset <= diagonal : offset >= diagonal, x, 0);
}

Value convert_gather(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("Axis axis dim", 0);
  const Value index = node.input("Index");
  const Value list = index.rank() == 2 ? ops::squeeze(index, {1}) : index;
  return ops::gather(x, ops::check_indices(list, x.dim(axis)), axis);
}

Value convert_gather_nd(const NodeContext& node) {
  const Value x = node.input();
  const Value tuples = node.input("Index");
  const std::optional<int64_t> length = tuples.dim(-1).integer();
  if (!length) throw unsupported_error("the length of an index tuple must be known when compiling");
  if (*length < 1 || *length > x.rank())
    throw model_error("{} indices do not fit the shape {}", *length, to_string(x.shape()));
  Value row;
  for (int64_t axis = 0; axis < *length; ++axis) {
    const Value index = ops::check_indices(ops::entry(tuples, -1, axis), x.dim(axis));
    row = row ? row * ops::size_value(node.graph(), x.dim(axis)) + index : index;
  }
  const auto rest = x.shape().begin() + *length;
  return ops::gather(ops::reshape(x, ops::joined({{product({x.shape().begin(), rest})}, {rest, x.shape().end()}})), row,
                     0);
}

Value convert_take_along_axis(const NodeContext& node) {
  const Value x = node.input("Input");
  const int64_t axis = node.integer("Axis axis");
  return ops::gather_elements(x, ops::check_indices(node.input("Index"), x.dim(axis)), axis);
}

/// The padding index gives zeros, whatever its row holds.
Value convert_embedding(const NodeContext& node) {
  const Value table = node.input("W");
  ops::require_rank(table, 2, "the table");
  const Value ids = ops::check_indices(node.input("Ids"), table.dim(0));
  const Value rows = ops::gather(table, ids, 0);
  if (node.integer("padding_idx", -1) == -1) return rows;
  return ops::select(ops::unsqueeze(ops::equal(ids, node.scalar("padding_idx", DType::I64)), {-1}), 0, rows);
}

Values convert_top_k(const NodeContext& node) {
  return idioms::top_k(node.input(), node.size("K k"), node.integer("axis", -1), node.flag("largest", true));
}

/// Rows of (class, score, corners) for all the images, the position of each row's box, and each image's count of rows.
Values convert_multiclass_nms(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  if (node.input("Scores").rank() != 3) throw unsupported_error("the scores must be [images, classes, boxes]");
  const Value scores = node.input("Scores");
  const Value boxes = ops::with_shape(node.input("BBoxes"), {scores.dim(0), scores.dim(2), 4}, "the boxes");
  const Tensor thresholds = Tensor::allocate(DType::F32, {4});
  int64_t place = 0;
  for (const double threshold : {node.real("score_threshold"), node.real("nms_threshold", 0.3), node.real("nms_eta", 1),
                                 node.flag("normalized", true) ? 0.0 : 1.0}) {
    thresholds.set(place++, Scalar::of_real(DType::F32, threshold));
  }
  const Value kept =
      ops::call_library(graph, "library.multiclass_nms",
                        {ops::cast(boxes, DType::F32), ops::cast(scores, DType::F32), ops::constant(graph, thresholds)},
                        {node.integer("nms_top_k"), node.integer("keep_top_k"), node.integer("background_label", 0)},
                        {DType::I64, {Dim(), 3}});

  const auto column = [&](int64_t position) { return ops::slice_axis(kept, 1, position, 1); };
  const Value image = column(0);
  const Value kind = column(1);
  const Value count = ops::size_value(graph, scores.dim(2));
  const Value box = image * count + column(2);
  const Value score = ops::gather(ops::merge_trailing_axes(scores, 0),
                                  (image * ops::size_value(graph, scores.dim(1)) + kind) * count + column(2), 0);
  const Value corners = ops::gather(ops::reshape(boxes, {scores.dim(0) * scores.dim(2), 4}), ops::squeeze(box, {1}), 0);
  const Value is_of_image = ops::cast(ops::equal(image, ops::iota(graph, scores.dim(0))), DType::I32);
  return {ops::concat({ops::cast(kind, score.dtype()), score, corners}, 1), ops::cast(box, DType::I32),
          ops::squeeze(ops::reduce_sum(is_of_image, {0}), {0})};
}

}  // namespace

void add_selection_converters(ConverterTable& table) {
  table.add({"embedding", "lookup_table_v2"}, "Ids W", convert_embedding);
  table.add("flip", convert_flip);
  table.add("gather index_select", "X Index Axis", convert_gather);
  table.add("gather_nd", "X Index", convert_gather_nd);
  table.add("multiclass_nms3", "BBoxes Scores", "Out Index NmsRoisNum", convert_multiclass_nms);
  table.add("roll", "X ShiftsTensor", convert_roll);
  table.add("slice strided_slice", "Input StartsTensor EndsTensor StridesTensor", convert_slice);
  table.add("split", "X sections AxisTensor", convert_split);
  table.add({"split_with_num", ""}, "X AxisTensor", convert_split);
  table.add("take_along_axis", "Input Index", "Result", convert_take_along_axis);
  table.add({"topk", "top_k_v2"}, "X K", "Out Indices", convert_top_k);
  table.add({"tril triu", "tril_triu"}, convert_triangle);
  table.add("unbind", convert_unbind);
  table.add("unstack", "X", "Y", convert_unbind);
}

}  // namespace ferrule::paddle
