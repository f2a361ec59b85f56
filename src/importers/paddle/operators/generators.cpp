// Operators that make tensors from sizes and numbers.
#include <charconv>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/random.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

Convert shape_as(DType dtype) {
  return [=](const NodeContext& node) {
    return ops::cast(ops::shape_value(node.graph(), node.input("Input").shape()), dtype);
  };
}

Value convert_numel(const NodeContext& node) {
  return ops::size_value(node.graph(), product(node.input("Input").shape()));
}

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

Value convert_full_batch_size_like(const NodeContext& node) {
  Shape shape = node.sizes("shape", signed_sizes);
  shape[normalise_axis(node.integer("output_dim_idx", 0), std::ssize(shape))] =
      node.input("Input").dim(node.integer("input_dim_idx", 0));
  return ops::broadcast(fill_value(node, node.dtype("dtype")), std::move(shape));
}

Value convert_listed_values(const NodeContext& node) {
  const Value list =
      node.vector("value values fp32_values fp64_values int32_values int64_values bool_values", node.dtype("dtype"));
  const Tensor& tensor = list.constant();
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

/// Each half counts from its own end, so that both ends are exact.
Value convert_linspace(const NodeContext& node) {
  const DType dtype = node.dtype("dtype", DType::F32);
  const Value start = ops::cast(node.scalar("Start", dtype), DType::F64);
  const Value stop = ops::cast(node.scalar("Stop", dtype), DType::F64);
  const Dim count = node.size("Num");
  const Value last = ops::size_like(start, count - 1);
  const Value step = (stop - start) / ops::max(last, 1);
  const Value place = ops::cast(ops::iota(node.graph(), count), DType::F64);
  return ops::cast(ops::select(place * 2 < ops::max(last, 1), start + step * place, stop - step * (last - place)),
                   dtype);
}

Value convert_eye(const NodeContext& node) {
  const Dim rows = node.size("num_rows");
  const Dim columns = node.size("num_columns", {-1, loop::max_size});
  const Value column = ops::iota(node.graph(), loop::simplify(loop::select(columns == -1, rows, columns)));
  return ops::cast(ops::equal(ops::unsqueeze(ops::iota(node.graph(), rows), {1}), column),
                   node.dtype("dtype", DType::F32));
}

Value convert_one_hot(const NodeContext& node) {
  const Dim depth = node.size("depth_tensor depth");
  const Value ids =
      node.flag("allow_out_of_range") ? ops::cast(node.input(), DType::I64) : ops::check_indices(node.input(), depth);
  return ops::cast(ops::equal(ops::unsqueeze(ids, {-1}), ops::iota(node.graph(), depth)), DType::F32);
}

/// A negative width stands for the greatest length.
Value convert_sequence_mask(const NodeContext& node) {
  const Value lengths = ops::cast(node.input(), DType::I64);
  Dim width = node.size("MaxLenTensor maxlen", {-1, loop::max_size});
  if (!loop::can_prove(width >= 0)) {
    const Value longest = ops::max(ops::reduce_max(idioms::flattened(lengths), {0}), 0);
    width = loop::simplify(loop::select(width < 0, sizes_in(longest, plain_sizes).front(), width));
  }
  return ops::cast(ops::iota(node.graph(), width) < ops::unsqueeze(lengths, {-1}), node.dtype("out_dtype", DType::I64));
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

TensorType random_type(const NodeContext& node) {
  return {accumulator_for(node.dtype("dtype", DType::F32)), node.sizes("ShapeTensor ShapeTensorList shape")};
}

Value convert_uniform(const NodeContext& node) {
  if (node.integer("diag_num", 0) != 0) throw unsupported_error("\"diag_num\" is not supported");
  const Value unit = ops::random_uniform(node.graph(), random_type(node), node.seed());
  const Value low = node.scalar("min", unit.dtype(), -1);
  return ops::cast(unit * (node.scalar("max", unit.dtype(), 1) - low) + low, node.dtype("dtype", DType::F32));
}

Value convert_gaussian(const NodeContext& node) {
  const Value unit = ops::random_normal(node.graph(), random_type(node), node.seed());
  return ops::cast(unit * node.real("std", 1) + node.real("mean", 0), node.dtype("dtype", DType::F32));
}

/// Each class waits an exponential time whose rate is its weight, and the first to arrive are drawn. With replacement
/// each sample has a race of its own.
Value convert_multinomial(const NodeContext& node) {
  const Value weights = ops::cast(node.input(), DType::F64);
  const Dim count = node.size("num_samples");
  const auto first_of = [&](Value rates, const Dim& places) {
    const Value wait = -ops::log(ops::random_uniform(node.graph(), rates.type(), node.seed()));
    return idioms::top_k(ops::select(rates > 0, rates / wait, -1), places, -1, true).back();
  };
  if (!node.flag("replacement")) return first_of(weights, count);
  const Value row = ops::unsqueeze(weights, {-2});
  Shape shape = row.shape();
  shape.end()[-2] = count;
  return ops::squeeze(first_of(ops::broadcast(row, shape), 1), {-1});
}

}  // namespace

void add_generator_converters(ConverterTable& table) {
  table.add({"arange", "range"}, "Start End Step", convert_arange);
  table.add({"assign_value full_int_array", "assign_value"}, convert_listed_values);
  table.add("empty", "ShapeTensor", convert_full);
  table.add("eye", "num_rows num_columns", convert_eye);
  table.add({"full full_with_tensor", "fill_constant"}, "ValueTensor ShapeTensor", convert_full);
  table.add({"full_batch_size_like", "fill_constant_batch_size_like"}, "Input", convert_full_batch_size_like);
  table.add({"full_like empty_like", "fill_any_like"}, "X ValueTensor", convert_full_like);
  table.add({"gaussian", "gaussian_random"}, "ShapeTensor", convert_gaussian);
  table.add("linspace", "Start Stop Num", convert_linspace);
  table.add("meshgrid", convert_meshgrid);
  table.add("multinomial", "X num_samples", convert_multinomial);
  table.add({"numel", "size"}, "Input", convert_numel);
  table.add({"one_hot", "one_hot_v2"}, "X depth", convert_one_hot);
  table.add("sequence_mask", "X maxlen", "Y", convert_sequence_mask);
  table.add("shape", "Input", shape_as(DType::I32));
  table.add({"shape64", ""}, "Input", shape_as(DType::I64));
  table.add({"uniform", "uniform_random"}, "ShapeTensor min max", convert_uniform);
}

}  // namespace ferrule::paddle
