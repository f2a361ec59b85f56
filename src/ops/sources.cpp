#include "ops/sources.h"

#include <algorithm>

#include "graph/contents.h"
#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"

namespace ferrule::ops {

TensorType Constant::infer(Inference& inference) const {
  if (!value) throw model_error("a constant needs a value");
  inference.constant = value;
  return {value.dtype(), to_shape(value.shape())};
}

TensorType Sizes::infer(Inference& inference) const {
  if (values.empty()) throw model_error("it needs at least one value");
  const DType dtype = values.front().dtype();
  if (std::ranges::any_of(values, [&](const Dim& value) { return value.dtype() != dtype; })) {
    throw model_error("the values differ in type");
  }
  inference.require_equal(product(to_shape(shape)), loop::simplify(values.size()), "element count");
  return {dtype, to_shape(shape)};
}

Formula Sizes::lower(const Index& at) const { return choose(flatten(at, to_shape(shape)), values); }

TensorType Iota::infer(Inference& inference) const {
  if (!count.defined()) throw model_error("it needs a count");
  inference.require(count >= 0, "the count {} is negative", {count});
  return {DType::I64, {count}};
}

Formula Iota::lower(const Index& at) const { return at[0]; }

std::vector<TensorType> ReadSizes::infer(Inference& inference, const TensorType& x) const {
  inference.require_dtype(x, DType::I64, "the sizes");
  inference.require_equal(product(x.shape), loop::simplify(symbols.size()), "element count");
  for (const Dim& symbol : symbols) {
    if (!is_symbol(symbol)) throw model_error("only a symbol can be bound");
  }
  inference.bound_symbols = symbols;
  return {};
}

Value constant(GraphBuilder& graph, Tensor value) { return graph.add(Op::of(Constant{std::move(value)}), {}).front(); }

Value scalar(GraphBuilder& graph, DType dtype, double value) {
  return constant(graph, Tensor::filled({}, Scalar::of_real(dtype, value)));
}

Value scalar_like(Value like, double value) { return scalar(like.builder(), like.dtype(), value); }

Value from_contents(GraphBuilder& graph, DType dtype, std::vector<Dim> values, Axes shape) {
  for (Dim& value : values) value = loop::simplify(loop::cast(dtype, value));
  if (!std::ranges::all_of(values, [](const Dim& value) { return value.constant().has_value(); })) {
    return graph.add(Op::of(Sizes{std::move(values), std::move(shape)}), {}).front();
  }
  const Tensor tensor = Tensor::allocate(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, *values[i].constant());
  return constant(graph, tensor.reshaped(std::move(shape)));
}

Value size_value(GraphBuilder& graph, const Dim& size) { return from_contents(graph, DType::I64, {size}, {}); }

Value shape_value(GraphBuilder& graph, const Shape& sizes) {
  return from_contents(graph, DType::I64, sizes, {std::ssize(sizes)});
}

Value iota(GraphBuilder& graph, const Dim& count) { return graph.add(Op::of(Iota{count}), {}).front(); }

std::vector<Dim> read_sizes(Value x, loop::Interval bounds) {
  x = cast(x, DType::I64);
  if (x.contents()) return *x.contents();
  if (x.constant()) return elements_of(x.constant());
  const auto count = product(x.shape()).integer();
  if (!count) {
    throw unsupported_error("a list of sizes has the shape {}, which leaves a rank open", to_string(x.shape()))
        .with_help("fix that dimension with the `shapes` option");
  }
  std::vector<Dim> sizes;
  for (int64_t i = 0; i < *count; ++i) sizes.push_back(x.builder().new_symbol("size", bounds));
  if (!sizes.empty()) x.builder().add(Op::of(ReadSizes{sizes}), {x});
  return sizes;
}

void add_source_ops(OpTable& table) { add_ops<Constant, Sizes, Iota, ReadSizes>(table); }

}  // namespace ferrule::ops
