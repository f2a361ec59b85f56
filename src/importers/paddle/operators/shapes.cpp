// Operators that make tensors, or rearrange, join and pad them.
#include <algorithm>
#include <charconv>

#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

/// For shapes in which -1 has a meaning.
constexpr loop::Interval open_sizes = {-1, loop::max_size};

Convert shape_as(DType dtype) {
  return [=](const NodeContext& node) {
    return ops::cast(ops::shape_value(node.graph(), node.input("Input").shape()), dtype);
  };
}

Value convert_numel(const NodeContext& node) {
  return ops::size_value(node.graph(), product(node.input("Input").shape()));
}
Value convert_assign(const NodeContext& node) { return node.input(); }

/// A .pdmodel file has the value as a float32, and often also as text, which is exact.
Value fill_value(const NodeContext& node, DType dtype) {
  const std::string text = node.text("str_value");
  if (node.has("ValueTensor") || text.empty()) return node.scalar("ValueTensor value", dtype, 0);
  const char* end = text.data() + text.size();
  if (int64_t whole = 0; !is_float(dtype) && std::from_chars(text.data(), end, whole).ptr == end) {
    return ops::constant(node.graph(), Tensor::filled({}, Scalar::of_integer(dtype, whole)));
  }
  double number = 0;
  if (std::from_chars(text.data(), end, number).ptr != end) return node.scalar("value", dtype);
  return ops::scalar(node.graph(), dtype, number);
}

Value convert_full(const NodeContext& node) {
  return ops::broadcast(fill_value(node, node.dtype("dtype")), node.sizes("ShapeTensor ShapeTensorList shape"));
}

Value convert_full_like(const NodeContext& node) {
  return ops::broadcast(fill_value(node, node.dtype("dtype", node.input().dtype())), node.input().shape());
}

Value convert_listed_values(const NodeContext& node) {
  const std::vector<Scalar> values =
      node.numbers("value values fp32_values fp64_values int32_values int64_values bool_values");
  const Tensor tensor = Tensor::allocate(node.dtype("dtype"), {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, values[i]);
  const Value list = ops::constant(node.graph(), tensor);
  if (node.source().op == "full_int_array") return list;
  const Shape shape = node.sizes("shape");
  return product(shape).is(tensor.size()) ? ops::constant(node.graph(), tensor.reshaped(node.integers("shape")))
                                          : ops::reshape(list, shape);
}

Value convert_arange(const NodeContext& node) {
  const DType dtype = node.dtype("dtype", node.input("Start").dtype());
  const Value start = node.scalar("Start", dtype);
  const Value step = node.scalar("Step", dtype);
  Dim length;
  if (is_integer(dtype) && step.constant() && step.constant().at(0).integer() > 0) {
    const Dim distance = node.size("End", signed_sizes) - node.size("Start", signed_sizes);
    length = loop::max(loop::ceil_div(distance, node.size("Step", signed_sizes)), 0);
  } else {
    const Value distance = ops::cast(node.scalar("End", dtype) - start, DType::F64);
    length = sizes_in(ops::max(ops::ceil(distance / ops::cast(step, DType::F64)), 0), plain_sizes).front();
    if (length.integer() > loop::max_size) {
      throw model_error("its range is past the limit of {} elements", loop::max_size);
    }
  }
  return start + ops::cast(ops::iota(node.graph(), loop::simplify(length)), dtype) * step;
}

Values convert_meshgrid(const NodeContext& node) {
  Values grids = node.inputs();
  Shape shape;
  for (const Value vector : grids) shape.push_back(product(vector.shape()));
  for (int64_t axis = 0; axis < std::ssize(grids); ++axis) {
    grids[axis] =
        ops::broadcast(ops::along_axis(ops::reshape(grids[axis], {shape[axis]}), axis, std::ssize(shape)), shape);
  }
  return grids;
}

/// Whether a number is worked out from the sizes of tensors alone. In a shape it is then a size, never -1.
bool is_from_sizes(const Dim& number) {
  if (number.integer()) return *number.integer() >= 0;
  return std::ranges::all_of(loop::variables_in(number), [](const Dim& symbol) { return symbol->bounds.min >= 0; });
}

Value convert_reshape(const NodeContext& node) {
  return idioms::reshape(node.input(), node.sizes("ShapeTensor Shape shape", open_sizes), false, &is_from_sizes);
}

Value convert_flatten(const NodeContext& node) {
  const Value x = node.input();
  if (x.rank() == 0) return ops::unsqueeze(x, {0});
  const auto first = x.shape().begin() + normalise_axis(node.integer("start_axis", 1), x.rank());
  const auto end = x.shape().begin() + normalise_axis(node.integer("stop_axis", 1), x.rank()) + 1;
  if (first >= end) throw model_error("its first axis comes after its last");
  return ops::reshape(x, ops::joined({{x.shape().begin(), first}, {product({first, end})}, {end, x.shape().end()}}));
}

/// A listed axis stays if its size is known not to be 1.
Value convert_squeeze(const NodeContext& node) {
  const Value x = node.input();
  const Axes listed = node.integers("axes");
  if (x.rank() == 0) return x;
  if (listed.empty() && !fixed_sizes(x.shape())) {
    throw unsupported_error("it has no axes, so the sizes in {} decide a rank", to_string(x.shape()))
        .with_help("fix them with the `shapes` option");
  }
  Axes axes = all_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) {
    const auto is_this = [&](int64_t each) { return normalise_axis(each, x.rank()) == axis; };
    return loop::can_prove(x.dim(axis) != 1) || (!listed.empty() && std::ranges::none_of(listed, is_this));
  });
  return ops::squeeze(x, axes);
}

/// Each axis counts in the shape that those before it have made.
Value convert_unsqueeze(const NodeContext& node) {
  Shape shape = node.input().shape();
  for (const int64_t axis : node.integers("AxesTensorList AxesTensor axes")) {
    shape.insert(shape.begin() + normalise_axis(axis, std::ssize(shape) + 1), int64_t{1});
  }
  return ops::reshape(node.input(), std::move(shape));
}

Value convert_transpose(const NodeContext& node) {
  Axes permutation = node.integers("perm axis");
  for (int64_t& axis : permutation) axis = normalise_axis(axis, node.input().rank());
  return ops::transpose(node.input(), std::move(permutation));
}

Value convert_concat(const NodeContext& node) { return ops::concat(node.inputs(), node.integer("AxisTensor axis", 0)); }

Value convert_stack(const NodeContext& node) {
  const int64_t axis = node.integer("axis", 0);
  Values parts = node.inputs();
  for (Value& part : parts) part = ops::unsqueeze(part, {axis});
  return ops::concat(std::move(parts), axis);
}

Value convert_tile(const NodeContext& node) {
  const Value x = node.input();
  Shape times = node.sizes("RepeatTimes repeat_times_tensor repeat_times");
  Shape sizes = x.shape();
  times.insert(times.begin(), std::max(times.size(), sizes.size()) - times.size(), 1);
  sizes.insert(sizes.begin(), times.size() - sizes.size(), 1);
  Shape once;
  Shape repeated;
  Shape merged;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    once.insert(once.end(), {1, sizes[axis]});
    repeated.insert(repeated.end(), {times[axis], sizes[axis]});
    merged.push_back(times[axis] * sizes[axis]);
  }
  return ops::reshape(ops::broadcast(ops::reshape(x, once), repeated), merged);
}

/// -1 keeps a size.
Value convert_expand(const NodeContext& node) {
  const Value x = node.input();
  Shape shape =
      node.has("Y") ? node.input("Y").shape() : node.sizes("Shape expand_shapes_tensor shape target_shape", open_sizes);
  for (int64_t axis = 1; axis <= std::min(x.rank(), std::ssize(shape)); ++axis) {
    Dim& size = shape.end()[-axis];
    if (!is_from_sizes(size)) size = loop::select(size == -1, x.dim(-axis), size);
  }
  return ops::broadcast(x, simplified(std::move(shape)));
}

Value convert_pad(const NodeContext& node) {
  const Value x = node.input();
  const Shape amounts = node.sizes("paddings", signed_sizes);
  if (std::ssize(amounts) != 2 * x.rank()) throw model_error("it has {} pads for {} axes", amounts.size(), x.rank());
  Shape before;
  Shape after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  return ops::pad(x, std::move(before), std::move(after), node.scalar("pad_value", x.dtype(), 0));
}

/// Its amounts start with the innermost spatial axis.
Value convert_pad3d(const NodeContext& node) {
  Value x = node.input();
  ops::require_rank(x, 5, "the input");
  const Shape amounts = node.sizes("Paddings paddings", signed_sizes);
  if (amounts.size() != 6) throw model_error("it has {} pads for 3 axes", amounts.size());
  const int64_t innermost = node.text("data_format").ends_with('C') ? 3 : 4;
  Shape before(5, 0);
  Shape after = before;
  for (int64_t i = 0; i < 3; ++i) {
    before[innermost - i] = amounts[2 * i];
    after[innermost - i] = amounts[2 * i + 1];
  }
  const std::string mode = node.choice("mode", "constant reflect replicate circular");
  if (mode == "constant") return ops::pad(x, before, after, node.scalar("pad_value value", x.dtype(), 0));
  const std::string_view source = mode == "replicate" ? "edge" : mode == "circular" ? "wrap" : "reflect";
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    x = idioms::pad_from_inside(x, axis, before[axis], after[axis], source);
  return x;
}

}  // namespace

void add_shape_converters(ConverterTable& table) {
  table.add({"arange", "range"}, "Start End Step", convert_arange);
  table.add({"assign assign_out", "assign"}, convert_assign);
  table.add({"assign_value full_int_array", "assign_value"}, convert_listed_values);
  table.add("concat", "X AxisTensor", convert_concat);
  table.add({"expand", "expand_v2"}, "X Shape", convert_expand);
  table.add({"expand_as", "expand_as_v2"}, "X Y", convert_expand);
  table.add({"flatten", "flatten_contiguous_range"}, convert_flatten);
  table.add({"full full_with_tensor", "fill_constant"}, "ValueTensor ShapeTensor", convert_full);
  table.add({"full_like", "fill_any_like"}, "X ValueTensor", convert_full_like);
  table.add("meshgrid", convert_meshgrid);
  table.add({"numel", "size"}, "Input", convert_numel);
  table.add("pad", "X pad_value", convert_pad);
  table.add("pad3d", "X Paddings", convert_pad3d);
  table.add({"reshape", "reshape2"}, "X Shape", convert_reshape);
  table.add("shape", "Input", shape_as(DType::I32));
  table.add({"shape64", ""}, "Input", shape_as(DType::I64));
  table.add({"squeeze", "squeeze2"}, "X axes", convert_squeeze);
  table.add("stack", "X", "Y", convert_stack);
  table.add("tile", "X RepeatTimes", convert_tile);
  table.add({"transpose", "transpose2"}, convert_transpose);
  table.add({"unsqueeze", "unsqueeze2"}, "X axes", convert_unsqueeze);
}

}  // namespace ferrule::paddle
