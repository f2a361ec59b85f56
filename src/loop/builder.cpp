#include "loop/builder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "loop/fold.h"
#include "loop/simplify.h"
#include "loop/typing.h"

namespace ferrule::loop {
namespace {

std::vector<Expr> as_arguments(std::vector<Expr> values) {
  for (Expr& value : values) value = value->is_literal && is_integer(value.dtype()) ? as_index(value) : settle(value);
  return values;
}

Expr as_condition(const Expr& x) {
  if (x.type() != DType::Bool) throw model_error("a condition must be a scalar bool, not {}", to_string(x.type()));
  return x;
}

/// A literal adapts and a scalar is broadcast, but a silent conversion would hide a mistake.
Expr as_stored(Type type, const Expr& value) {
  if (!value->is_literal && value.dtype() != type.dtype) {
    throw model_error("{} cannot be stored as {} without a cast", to_string(value.type()), to_string(type));
  }
  return coerce(type, value);
}

}  // namespace

Expr Builder::let(std::string name, const Expr& value) {
  if (uniform_constant(value) || (value.operation() == Operation::Variable && !value->is_mutable)) return value;
  Expr variable = variable_for(std::move(name), value);
  append(Let{variable, value});
  return variable;
}

Expr Builder::local(std::string name, const Expr& initial) {
  Expr variable = mutable_variable(std::move(name), initial.type());
  append(Let{variable, settle(initial)});
  return variable;
}

void Builder::assign(const Expr& variable, const Expr& value) {
  if (!variable->is_mutable) throw internal_error("'{}' is not a mutable variable", variable->name);
  append(Assign{variable, as_stored(variable.type(), value)});
}

void Builder::store(const Buffer& buffer, const Expr& index, const Expr& value, const Expr& mask) {
  Store store{buffer.pointer, as_index(index), as_stored(index.type().with(buffer.dtype), value)};
  if (mask.defined()) {
    const std::optional<Scalar> known = uniform_constant(mask);
    if (known && known->bits() == 0) return;
    if (!known) store.mask = as_stored(index.type().with(DType::Bool), mask);
  }
  append(std::move(store));
}

Buffer Builder::stack_buffer(std::string name, DType dtype, int64_t elements) {
  const Expr pointer = variable(std::move(name), DType::Handle);
  append(Allocate{pointer, elements * bytes_of(dtype)});
  return {pointer, dtype};
}

void Builder::prefetch(const Buffer& buffer, const Expr& index, int cache_level) {
  append(Prefetch{buffer.advanced(index).pointer, cache_level});
}

void Builder::range(std::string name, const Expr& begin, const Expr& end, int64_t step, LoopBody body) {
  loop(LoopKind::Serial, std::move(name), as_index(begin), as_index(end), step, body);
}

void Builder::parallel(std::string name, const Expr& extent, LoopBody body) {
  loop(LoopKind::Parallel, std::move(name), as_index(0), as_index(extent), 1, body);
}

void Builder::loop(LoopKind kind, std::string name, const Expr& begin, const Expr& end, int64_t step, LoopBody body) {
  if (step < 1) throw model_error("a loop's step must be positive, not {}", step);
  const Interval length = simplify(end - begin)->bounds;
  if (length.max <= 0) return;
  if (length.min >= 1 && length.max <= step) return body(let(std::move(name), begin));
  // With a known first and last iteration, the variable's bounds stop at the last value that it takes.
  const bool is_known = begin.integer() && end.integer();
  const Expr limit = is_known ? end - (length.max - 1) % step : end;
  const Expr variable = range_variable(std::move(name), begin, limit);
  append(For{variable, begin, end, step, kind, capture([&] { body(variable); })});
}

void Builder::grid(const std::vector<Expr>& extents, FunctionRef<void(const std::vector<Expr>&)> body) {
  std::vector<Expr> indices;
  const auto nest = [&](const auto& inner) -> void {
    if (indices.size() == extents.size()) return body(indices);
    repeat(fmt::format("i{}", indices.size()), extents[indices.size()], [&](const Expr& index) {
      indices.push_back(index);
      inner(inner);
      indices.pop_back();
    });
  };
  nest(nest);
}

void Builder::repeat_while(const Expr& condition, Body body) {
  if (!as_condition(condition).is(0)) append(While{condition, capture(body)});
}

void Builder::when(const Expr& condition, Body then_body) {
  when(condition, then_body, [] {});
}

void Builder::when(const Expr& condition, Body then_body, Body else_body) {
  if (const auto known = as_condition(condition).integer()) return *known != 0 ? then_body() : else_body();
  append(If{condition, capture(then_body), capture(else_body)});
}

void Builder::bind(LoopKind axis, std::string name, const Expr& extent, LoopBody body) {
  const Expr variable = index_variable(std::move(name), as_index(extent));
  append(For{variable, as_index(0), as_index(extent), 1, axis, capture([&] { body(variable); })});
}

Buffer Builder::shared_buffer(std::string name, DType dtype, int64_t elements) {
  const Expr pointer = variable(std::move(name), DType::Handle);
  append(Allocate{pointer, elements * bytes_of(dtype), true});
  return {pointer, dtype};
}

Expr Builder::warp_shuffle(const Expr& value, const Expr& lane) {
  const auto shuffle_word = [&](const Expr& word) {
    Expr result = variable("shuffled", DType::U32);
    append(WarpShuffle{result, cast(DType::U32, word), cast(DType::I32, lane)});
    return result;
  };
  const Expr settled = settle(value);
  const DType dtype = settled.dtype();
  if (bytes_of(dtype) == 8) {
    const Expr bits = let("bits", bitcast(DType::U64, settled));
    const Expr low = cast(DType::U64, shuffle_word(bits));
    return bitcast(dtype, low | cast(DType::U64, shuffle_word(bits >> 32)) << 32);
  }
  if (is_float(dtype))
    return cast(dtype, bitcast(DType::F32, shuffle_word(bitcast(DType::U32, cast(DType::F32, settled)))));
  return cast(dtype, shuffle_word(settled));
}

void Builder::check(const Expr& condition, ErrorKind kind, std::string message, std::vector<Expr> values) {
  if (as_condition(condition).is(1)) return;
  for (Expr& value : values) value = cast(DType::I64, value);
  append(Check{condition, kind, std::move(message), std::move(values)});
}

void Builder::call(std::string function, std::vector<Expr> arguments) {
  append(Call{std::move(function), as_arguments(std::move(arguments))});
}

Expr Builder::call_service(std::string service, std::vector<Expr> arguments, DType result) {
  Expr answer = variable("result", result);
  append(CallService{std::move(service), as_arguments(std::move(arguments)), answer});
  return answer;
}

Block Builder::capture(Body body) {
  Block outer = std::exchange(block_, {});
  body();
  return std::exchange(block_, std::move(outer));
}

}  // namespace ferrule::loop
