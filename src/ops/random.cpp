#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "base/float_format.h"
#include "graph/define_op.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

Value word(GraphBuilder& graph, uint64_t bits) {
  return constant(graph, Tensor::filled({}, Scalar::from_bits(DType::U64, bits)));
}

Value shifted_right(Value x, int count) {
  return elementwise(loop::Operation::ShiftRight, {x, word(x.builder(), count)});
}

/// The output function of SplitMix64 (Steele, Lea and Flood, 2014).
Value scramble(Value x) {
  const auto fold = [](Value y, int count) { return elementwise(loop::Operation::Xor, {y, shifted_right(y, count)}); };
  x = fold(x, 30) * word(x.builder(), 0xbf58476d1ce4e5b9);
  x = fold(x, 27) * word(x.builder(), 0x94d049bb133111eb);
  return fold(x, 31);
}

Value random_words(GraphBuilder& graph, const Shape& shape, std::optional<int64_t> seed) {
  const Dim draw = graph.new_symbol("draw", {});
  graph.add(Op::of(Draw{draw, seed.has_value()}), {});
  const Value step = word(graph, 0x9e3779b97f4a7c15);
  const Value start =
      scramble(scramble(word(graph, seed.value_or(0)) + step) + cast(size_value(graph, draw), DType::U64) * step);
  return scramble(start + cast(reshape(iota(graph, product(shape)), shape), DType::U64) * step);
}

}  // namespace

std::vector<TensorType> Draw::infer(Inference& inference) const {
  if (!symbol.defined() || !is_symbol(symbol)) throw model_error("it needs a symbol");
  inference.bound_symbols = {symbol};
  return {};
}

Value random_uniform(GraphBuilder& graph, const TensorType& type, std::optional<int64_t> seed) {
  if (!is_float(type.dtype)) throw model_error("random numbers must be floats, not {}", long_name_of(type.dtype));
  // With no more bits than the type holds, nothing rounds up to 1.
  const int bits = format_of(type.dtype).mantissa_bits + 1;
  const Value whole = shifted_right(random_words(graph, type.shape, seed), 64 - bits);
  const Value real = type.dtype == DType::F64 ? cast(whole, DType::F64) : cast(cast(whole, DType::I32), DType::F32);
  return cast(real * std::ldexp(1.0, -bits), type.dtype);
}

/// The Box-Muller transform.
Value random_normal(GraphBuilder& graph, const TensorType& type, std::optional<int64_t> seed) {
  const TensorType working{accumulator_for(type.dtype), type.shape};
  const Value radius = sqrt(-2.0 * log(1.0 - random_uniform(graph, working, seed)));
  return cast(radius * cos(2 * std::numbers::pi * random_uniform(graph, working, seed)), type.dtype);
}

void add_random_ops(OpTable& table) { add_ops<Draw>(table); }

}  // namespace ferrule::ops
