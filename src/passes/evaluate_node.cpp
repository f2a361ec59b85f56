#include "passes/evaluate_node.h"

#include <algorithm>

#include "graph/plain_loops.h"
#include "loop/interpreter.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Expr;
using Integers = std::vector<int64_t>;

constexpr int64_t max_lanewise_elements = 1 << 16;
constexpr double max_interpreted_steps = 1 << 12;

Tensor allocate(const TensorType& type) { return Tensor::allocate(type.dtype, *fixed_sizes(type.shape)); }

/// Calls `visit` with the offset of each element of a strided view, in row-major order.
template <typename Visit>
void for_each_offset(std::span<const int64_t> sizes, std::span<const int64_t> strides, int64_t offset, Visit&& visit) {
  if (sizes.empty()) return visit(offset);
  for (int64_t i = 0; i < sizes[0]; ++i) {
    for_each_offset(sizes.subspan(1), strides.subspan(1), offset + i * strides[0], visit);
  }
}

Tensor copy_slice(const Slice& slice, const Tensor& x, const Tensor& result) {
  Integers sizes = result.shape();
  Integers strides = strides_of(x.shape());
  int64_t first = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    first += *slice.starts[axis].integer() * strides[axis];
    strides[axis] *= sizes[axis] == 1 ? 1 : *slice.steps[axis].integer();
  }
  int64_t run = 1;
  for (; !sizes.empty() && strides.back() == run; sizes.pop_back(), strides.pop_back()) run *= sizes.back();

  const int64_t width = bytes_of(x.dtype());
  std::byte* to = result.mutable_data();
  for_each_offset(sizes, strides, first,
                  [&](int64_t offset) { to = std::copy_n(x.data() + offset * width, run * width, to); });
  return result;
}

Tensor copy_parts(const Concat& concat, const Values& parts, const Tensor& result) {
  const int64_t rows = result.size() / (result.shape()[concat.axis] * strides_of(result.shape())[concat.axis]);
  std::byte* to = result.mutable_data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value part : parts) {
      const size_t row_bytes = part.constant().bytes() / rows;
      to = std::copy_n(part.constant().data() + row * row_bytes, row_bytes, to);
    }
  }
  return result;
}

/// The elements of `x` when it is broadcast to `shape`.
std::vector<Scalar> broadcast_elements(const Tensor& x, const Integers& shape) {
  Integers strides = strides_of(x.shape());
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= x.shape()[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  std::vector<Scalar> elements;
  for_each_offset(shape, strides, 0, [&](int64_t offset) { elements.push_back(x.at(offset)); });
  return elements;
}

/// An elementwise node or a cast, which is many times faster so than through the interpreter.
Tensor evaluate_lanewise(const Node& node, const Tensor& result) {
  std::vector<std::vector<Scalar>> inputs;
  for (const Value input : node.inputs) inputs.push_back(broadcast_elements(input.constant(), result.shape()));
  const auto* elementwise = node.op.as<Elementwise>();
  std::vector<Scalar> operands(inputs.size());
  for (int64_t i = 0; i < result.size(); ++i) {
    for (size_t k = 0; k < inputs.size(); ++k) operands[k] = inputs[k][i];
    result.set(i, elementwise != nullptr ? loop::evaluate(elementwise->function, operands) : operands[0]);
  }
  return result;
}

Tensor interpret(const Node& node, const Tensor& result) {
  loop::Function function{.name = "fold"};
  std::vector<Scalar> arguments;
  const auto pass_in = [&](const Tensor& tensor) {
    arguments.push_back(Scalar::from_bits(DType::Handle, reinterpret_cast<uintptr_t>(tensor.data())));
    function.parameters.push_back(loop::variable("data", DType::Handle));
    return Stored{{tensor.dtype(), to_shape(tensor.shape())}, function.parameters.back()};
  };
  std::vector<Operand> inputs;
  for (const Value input : node.inputs) inputs.push_back({input.type(), pass_in(input.constant())});

  loop::Builder code;
  if (write_plain_loops(code, node.op, pass_in(result), inputs) > max_interpreted_steps) return {};
  function.body = code.finish();
  loop::interpret(function, arguments);
  return result;
}

Tensor fill(const Node& node, const Tensor& result) {
  if (result.size() == 0) return result;
  if (const auto* slice = node.op.as<Slice>()) return copy_slice(*slice, node.inputs[0].constant(), result);
  if (const auto* concat = node.op.as<Concat>()) return copy_parts(*concat, node.inputs, result);
  if ((node.op.as<Elementwise>() || node.op.as<Cast>()) && result.dtype() != DType::String) {
    return result.size() <= max_lanewise_elements ? evaluate_lanewise(node, result) : Tensor();
  }
  return interpret(node, result);
}

}  // namespace

Tensor evaluate_node(const Node& node) {
  const TensorType& type = node.output().type();
  if (node.op.as<Reshape>() || node.op.as<Identity>())
    return node.inputs[0].constant().reshaped(*fixed_sizes(type.shape));
  if (const auto* transpose = node.op.as<Transpose>())
    return node.inputs[0].constant().transposed(transpose->permutation);
  const Tensor result = fill(node, allocate(type));
  // So far its strings are the inputs' own.
  return result && type.dtype == DType::String ? result.copy() : result;
}

}  // namespace ferrule::passes
