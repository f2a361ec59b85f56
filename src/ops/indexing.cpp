#include "ops/indexing.h"

#include <algorithm>

#include "graph/define_op.h"
#include "graph/procedure_writer.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

Expr is_valid(const Expr& index, const Dim& size) { return index >= -size && index < size; }
Expr from_start(const Expr& index, const Dim& size) { return loop::select(index < 0, index + size, index); }

/// An index that was widened is held in 32 bits, where a vector takes one instruction for each end.
Expr held_inside(const Expr& index, const Dim& size) {
  const bool was_narrow = index.operation() == loop::Operation::Cast && index.operand(0).dtype() == DType::I32;
  if (!was_narrow || size->bounds.max > INT32_MAX) return loop::max(loop::min(index, size - 1), 0);
  return loop::cast(DType::I64, loop::max(loop::min(index.operand(0), loop::cast(DType::I32, size - 1)), 0));
}

void require_indexable(Inference& inference, const TensorType& x, const TensorType& indices, int64_t axis) {
  require_axis(axis, x.rank());
  inference.require_dtype(indices, DType::I64, "the indices");
  inference.require(x.shape[axis] > 0 || product(indices.shape) == 0, "an axis of size 0 cannot be indexed");
}

void require_elementwise_indices(Inference& inference, const TensorType& x, const TensorType& indices, int64_t axis) {
  require_indexable(inference, x, indices, axis);
  inference.require_rank(indices, x.rank(), "the indices");
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    inference.require(indices.shape[other] <= x.shape[other], "on axis {} there are {} indices for {} elements",
                      {other, indices.shape[other], x.shape[other]});
  }
}

}  // namespace

TensorType CheckIndices::infer(Inference& inference, const TensorType& indices) const {
  if (!size.defined()) throw model_error("it needs a size");
  inference.require_dtype(indices, DType::I64, "the indices");
  return only_tests ? TensorType{DType::I64, {}} : indices;
}

void CheckIndices::emit(ProcedureWriter& writer, const Stored& result, const Operand& indices) const {
  loop::Builder& code = writer.code;
  if (only_tests) writer.for_each({int64_t{1}}, {}, [&](const Index&) { code.store(result.buffer(), 0, int64_t{0}); });
  writer.for_each(indices.shape, {}, [&](const Index& at) {
    const Expr index = code.let("index", indices(at));
    code.check(is_valid(index, size), ErrorKind::Input, "the index {} is out of range for an axis of size {}",
               {index, size});
    if (!only_tests) code.store(result.buffer(), result.offset(at), from_start(index, size));
  });
}

// As an unsigned number, an index that is too low is too high.
Expr CheckIndices::accepts(const Expr& index) const {
  return loop::cast(DType::U64, index) + loop::cast(DType::U64, size) < loop::cast(DType::U64, 2 * size);
}
Expr CheckIndices::position_of(const Expr& index) const { return from_start(index, size); }

TensorType Gather::infer(Inference& inference, const TensorType& x, const TensorType& indices) const {
  require_indexable(inference, x, indices, axis);
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  return {x.dtype, shape};
}

Formula Gather::lower(const Index& at, const Operand& x, const Operand& indices) const {
  Index source = at;
  const auto first = source.begin() + axis;
  const Expr index = indices({first, first + indices.rank()});
  source.insert(source.erase(first, first + indices.rank()), held_inside(index, x.shape[axis]));
  return x(source);
}

TensorType GatherElements::infer(Inference& inference, const TensorType& x, const TensorType& indices) const {
  require_elementwise_indices(inference, x, indices, axis);
  return {x.dtype, indices.shape};
}

Formula GatherElements::lower(const Index& at, const Operand& x, const Operand& indices) const {
  Index source = at;
  source[axis] = held_inside(indices(at), x.shape[axis]);
  return x(source);
}

TensorType Scatter::infer(Inference& inference, const TensorType& x, const TensorType& indices,
                          const TensorType& updates) const {
  if (combine != "replace" && combine != "add" && combine != "mul" && combine != "min" && combine != "max") {
    throw model_error("updates cannot be combined by \"{}\"", combine);
  }
  require_elementwise_indices(inference, x, indices, axis);
  inference.require_dtype(updates, x.dtype, "the updates");
  inference.require_rank(updates, x.rank(), "the updates");
  for (int64_t i = 0; i < x.rank(); ++i) inference.require_equal(indices.shape[i], updates.shape[i], "size");
  return x;
}

void Scatter::emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& indices,
                   const Operand& updates) const {
  loop::Builder& code = writer.code;
  writer.for_each(x.shape, {}, [&](const Index& at) { code.store(result.buffer(), result.offset(at), x(at)); });
  writer.for_each(updates.shape, axis, [&](const Index& at) {
    Index target = destination(at, indices, x.shape);
    target[axis] = code.let("index", target[axis]);
    code.store(result.buffer(), result.offset(target), combined(result(target), updates(at)));
  });
}

Index Scatter::destination(Index at, const Operand& indices, const Shape& shape) const {
  at[axis] = held_inside(indices(at), shape[axis]);
  return at;
}

Expr Scatter::combined(const Expr& element, const Expr& update) const {
  const auto operation = loop::operation_named(combine);
  return operation ? loop::apply(*operation, {element, update}) : update;
}

Value check_indices(Value indices, const Dim& size) {
  if (!is_integer(indices.dtype()))
    throw model_error("indices must be integers, not {}", long_name_of(indices.dtype()));
  indices = cast(indices, DType::I64);
  const auto is_proven = [&](const Dim& index) { return loop::can_prove(is_valid(index, size)); };
  if (!indices.contents() || !std::ranges::all_of(*indices.contents(), is_proven)) {
    return add_node(CheckIndices{size}, {indices});
  }
  std::vector<Dim> positions;
  for (const Dim& index : *indices.contents()) positions.push_back(from_start(index, size));
  return from_contents(indices.builder(), DType::I64, std::move(positions), *fixed_sizes(indices.shape()));
}

Value check_element_indices(Value indices, const Dim& size) {
  if (indices.contents() || !is_integer(indices.dtype())) return check_indices(indices, size);
  const Value wide = cast(indices, DType::I64);
  // A negative index has all ones above its sign.
  const Value from_end =
      elementwise(loop::Operation::ShiftRight, {wide, scalar_like(wide, 63)}) & size_value(wide.builder(), size);
  const Value position = wide + from_end + add_node(CheckIndices{size, true}, {wide});
  // This changes no valid position, and lets the reader work on narrow lanes.
  return size->bounds.max <= INT32_MAX ? cast(cast(position, DType::I32), DType::I64) : position;
}

Value gather(Value x, Value indices, int64_t axis) {
  return add_node(Gather{normalise_axis(axis, x.rank())}, {x, indices});
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  return add_node(GatherElements{normalise_axis(axis, x.rank())}, {x, indices});
}

Value scatter(Value x, Value indices, Value updates, int64_t axis, std::string combine,
              const std::optional<Dim>& most_per_element) {
  Scatter op{normalise_axis(axis, x.rank()), std::move(combine)};
  const bool is_rounded = is_float(x.dtype()) && (op.combine == "add" || op.combine == "mul");
  if (!is_rounded || loop::can_prove(most_per_element.value_or(updates.dim(op.axis)) <= most_plain_float32_terms)) {
    return add_node(std::move(op), {x, indices, updates});
  }
  return cast(add_node(std::move(op), {cast(x, DType::F64), indices, cast(updates, DType::F64)}), x.dtype());
}

void add_indexing_ops(OpTable& table) { add_ops<CheckIndices, Gather, GatherElements, Scatter>(table); }

}  // namespace ferrule::ops
