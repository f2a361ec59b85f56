#include "ops/state.h"

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"

namespace ferrule::ops {
namespace {

void require_state(Inference& inference, const TensorType& past, const TensorType& rows, int64_t axis) {
  require_axis(axis, past.rank());
  if (is_address(past.dtype)) throw model_error("a state must hold numbers");
  inference.require_dtype(rows, past.dtype, "the new rows");
}

}  // namespace

std::vector<TensorType> AppendInPlace::infer(Inference& inference, const TensorType& past, const TensorType& rows,
                                             const std::optional<TensorType>& starts) const {
  require_state(inference, past, rows, axis);
  inference.require_rank(rows, past.rank(), "the new rows");
  if (!length.defined() || !capacity.defined() || !is_symbol(capacity)) {
    throw model_error("it needs a length, and a symbol for its capacity");
  }
  TensorType result = past;
  for (int64_t i = 0; i < past.rank(); ++i) {
    result.shape[i] =
        i == axis ? length : inference.require_equal(past.dim(i), rows.dim(i), fmt::format("the size of axis {}", i));
  }
  if (starts) {
    if (axis == 0) throw model_error("the starts lie along the first axis, so the rows cannot");
    inference.require_dtype(*starts, DType::I64, "the starts");
    inference.require_rank(*starts, 1, "the starts");
    inference.require_equal(starts->dim(0), result.dim(0), "batch size");
    inference.require(length >= past.dim(axis), "the length is {}, and the past has {}", {length, past.dim(axis)});
  } else {
    inference.require_equal(length, loop::simplify(past.dim(axis) + rows.dim(axis)), "length");
  }
  inference.bound_symbols = {capacity};
  TensorType room = result;
  room.shape[axis] = capacity;
  return {result, room};
}

TensorType ReplaceInPlace::infer(Inference& inference, const TensorType& past, const TensorType& rows,
                                 const TensorType& positions) const {
  require_state(inference, past, rows, axis);
  inference.require_dtype(positions, DType::I64, "the positions");
  inference.require_equal(loop::simplify(product(rows.shape)),
                          loop::simplify(product(positions.shape) * product(std::span(past.shape).subspan(axis + 1))),
                          "the number of new elements");
  return past;
}

AppendedState append_in_place(int64_t axis, const Dim& length, Values inputs) {
  // All have one name, so that the kernels of like layers are the same text.
  const Dim capacity = loop::size_variable("capacity", {0, loop::max_size}, loop::estimate(length));
  GraphBuilder& graph = inputs.front().builder();
  const Values results = graph.add(Op::of(AppendInPlace{axis, length, capacity}), std::move(inputs));
  return {results[0], slice_axis(results[1], axis, 0, length)};
}

Value replace_in_place(Value past, Value rows, Value positions, int64_t axis) {
  return add_node(ReplaceInPlace{axis}, {past, rows, positions});
}

void add_state_ops(OpTable& table) { add_ops<AppendInPlace, ReplaceInPlace>(table); }

}  // namespace ferrule::ops
