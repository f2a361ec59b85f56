#include "importers/common/indexing.h"

#include <utility>

#include "importers/common/common.h"
#include "importers/common/formulas.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/non_zero.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::idioms {
namespace {

using ops::cast;

/// What the index tuples pick: `x` with the axes that they index merged into its first, and
/// one position on that axis for each tuple.
struct Rows {
  Value all;
  Value chosen;
};

Rows rows_of(Value x, Value tuples, int64_t batch_rank) {
  if (!tuples.dim(-1).integer()) throw unsupported_error("the length of an index tuple must be known when compiling");
  const int64_t length = *tuples.dim(-1).integer();
  if (batch_rank < 0 || batch_rank >= tuples.rank() || length > x.rank() - batch_rank) {
    throw model_error("indices of shape {} with {} batch axes do not fit the shape {}", to_string(tuples.shape()),
                      batch_rank, to_string(x.shape()));
  }
  const int64_t end = batch_rank + length;
  tuples = ops::with_shape(
      tuples, ops::joined({sizes_between(x, 0, batch_rank), sizes_between(tuples, batch_rank, tuples.rank())}),
      "the indices");
  Value row;
  for (int64_t axis = 0; axis < end; ++axis) {
    const Value index = axis < batch_rank
                            ? positions(tuples, axis)
                            : ops::check_indices(ops::slice_axis(tuples, -1, axis - batch_rank, 1), x.dim(axis));
    row = row ? row * ops::size_value(x.builder(), x.dim(axis)) + index : index;
  }
  row = row ? ops::squeeze(row, {-1}) : zero_of(x.builder(), DType::I64);
  return {ops::reshape(x, ops::joined({{product(sizes_between(x, 0, end))}, sizes_between(x, end, x.rank())})),
          ops::broadcast(row, sizes_between(tuples, 0, tuples.rank() - 1))};
}

/// The mean of each element and its updates. Integers round down.
Value scatter_mean(Value x, Value indices, Value updates, int64_t axis) {
  const auto sum = [&](Value own, Value others) { return ops::scatter(own, indices, others, axis, "add"); };
  const DType wide = is_float(x.dtype()) ? DType::F64 : is_signed(x.dtype()) ? DType::I64 : DType::U64;
  const Value one = ops::scalar(x.builder(), wide, 1);
  const Value count = sum(ops::broadcast(one, x.shape()), ops::broadcast(one, updates.shape()));
  // Each term is divided before it is added, so that the sum cannot overflow.
  const Value update_count = ops::gather_elements(count, indices, axis);
  const auto sum_of_shares = [&](auto divide) {
    return sum(divide(cast(x, wide), count), divide(cast(updates, wide), update_count));
  };
  if (is_float(wide)) return cast(sum_of_shares([](Value a, Value b) { return a / b; }), x.dtype());
  return cast(sum_of_shares(floor_div) + floor_div(sum_of_shares(floor_mod), count), x.dtype());
}

}  // namespace

Value cropped(Value x, int64_t axis, const Dim& start, const Dim& size) {
  x = ops::require(x, start >= 0 && size >= 0 && start + size <= x.dim(axis),
                   "it cannot take {} positions from position {} of {}", {size, start, x.dim(axis)});
  return ops::slice_axis(x, axis, start, size);
}

Value tiled(Value x, Shape times) {
  Shape once;
  Shape repeated;
  Shape merged = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool has_room = once.size() + x.rank() - axis < max_rank || std::ssize(once) == axis;
    if (!times[axis].is(1) && has_room) {
      once.emplace_back(int64_t{1});
      repeated.push_back(times[axis]);
      merged[axis] = merged[axis] * std::exchange(times[axis], int64_t{1});
    }
    once.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
  }
  const Value y = ops::reshape(ops::broadcast(ops::reshape(x, once), repeated), merged);
  // The axes for which the limit on ranks left no room are repeated next.
  return all_are(times, 1) ? y : tiled(y, std::move(times));
}

Value scatter(Value x, Value indices, Value updates, int64_t axis, std::string combine) {
  if (combine == "mean") return scatter_mean(x, indices, updates, axis);
  if (x.dtype() == DType::Bool && combine == "add") combine = "max";
  if (x.dtype() == DType::Bool && combine == "mul") combine = "min";
  return ops::scatter(x, indices, updates, axis, std::move(combine));
}

Value gather_nd(Value x, Value tuples, int64_t batch_rank) {
  const Rows rows = rows_of(x, tuples, batch_rank);
  return ops::gather(rows.all, rows.chosen, 0);
}

Value scatter_nd(Value x, Value tuples, Value updates, std::string combine) {
  const Rows rows = rows_of(x, tuples, 0);
  const Shape row = sizes_between(rows.all, 1, rows.all.rank());
  updates = ops::with_shape(updates, ops::joined({rows.chosen.shape(), row}), "the updates");
  const Dim count = product(rows.chosen.shape());
  updates = ops::reshape(updates, ops::joined({{count}, row}));
  const Value indices =
      ops::broadcast(ops::along_axis(ops::reshape(rows.chosen, {count}), 0, updates.rank()), updates.shape());
  return ops::reshape(scatter(rows.all, indices, updates, 0, std::move(combine)), x.shape());
}

Value count_true(Value mask) { return ops::reshape(ops::reduce_sum(cast(flattened(mask), DType::I64), {0}), {}); }

Value true_positions(Value mask, Dim count) { return flattened(non_zero(mask, std::move(count))); }

Value non_zero(Value mask, Dim count) {
  if (!count.defined()) count = ops::read_sizes(count_true(mask), plain_sizes).front();
  return ops::non_zero(mask, count);
}

Value run_numbers(Value lengths) {
  ops::require_rank(lengths, 1, "the counts");
  lengths = ops::max(cast(lengths, DType::I64), 0);
  const Dim total = ops::read_sizes(ops::reduce_sum(lengths, {0}), plain_sizes).front();
  // An element's number is how many runs have ended by then.
  const Value ends = ops::scan(loop::Operation::Add, lengths, 0);
  const Value zeros = ops::broadcast(ops::scalar_like(ends, 0), {total + 1});
  const Value ended = ops::scatter(zeros, ends, ops::broadcast(ops::scalar_like(ends, 1), ends.shape()), 0, "add");
  return ops::slice_axis(ops::scan(loop::Operation::Add, ended, 0), 0, 0, total);
}

}  // namespace ferrule::idioms
