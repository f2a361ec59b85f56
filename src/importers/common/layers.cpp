#include "importers/common/layers.h"

#include <algorithm>

#include "importers/common/idioms.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/pool.h"
#include "ops/nn/recurrent.h"
#include "ops/reduction.h"

namespace ferrule::idioms {
namespace {

Value pool_axis_adaptively(Value x, int64_t axis, int64_t count, bool is_max) {
  GraphBuilder& graph = x.builder();
  const auto number = [&](const Dim& value) { return ops::size_value(graph, value); };
  const Dim size = x.dim(axis);
  const Value window = ops::unsqueeze(ops::iota(graph, count), {1});
  const Value begin = window * number(size) / number(count);
  const Value end = ((window + 1) * number(size) + number(count - 1)) / number(count);
  const Value position = begin + ops::iota(graph, loop::ceil_div(size, count) + 1);
  const Value taps = ops::gather(x, ops::min(position, end - 1), axis);
  if (is_max) return ops::squeeze(ops::reduce_max(taps, {axis + 1}), {axis + 1});

  const auto spread = [&](Value y) { return ops::reshape(y, ops::joined({y.shape(), Shape(x.rank() - axis - 1, 1)})); };
  const Value sum = ops::reduce_sum(ops::select(spread(position < end), taps, 0), {axis + 1});
  return ops::squeeze(sum / spread(ops::cast(end - begin, x.dtype())), {axis + 1});
}

struct CellLayout {
  ops::Cell<Value> cell;
  Axes gates;  ///< Where cuDNN has each gate of the cell.
};

CellLayout layout_of(CellKind kind) {
  if (kind == CellKind::Lstm) return {{"lstm"}, {0, 3, 1, 2}};
  if (kind == CellKind::Gru) return {{.kind = "gru", .resets_last = true}, {1, 0, 2}};
  if (kind == CellKind::RnnTanh) return {{"rnn"}, {0}};
  return {{.kind = "rnn", .activations = {[](Value x) { return ops::max(x, 0); }}}, {0}};
}

}  // namespace

Value adaptive_pool(Value x, const Axes& counts, bool is_max) {
  const Axes ones(counts.size(), 1);
  if (counts == ones)
    return is_max ? ops::reduce_max(x, ops::spatial_axes(x)) : ops::reduce_mean(x, ops::spatial_axes(x));
  const auto divides = [](int64_t size, int64_t count) { return size % count == 0; };
  std::optional<Axes> window = fixed_sizes(ops::spatial_shape(x));
  if (window && product(x.shape()).integer() != 0 && std::ranges::equal(*window, counts, divides)) {
    std::ranges::transform(*window, counts, window->begin(), std::divides());
    const ops::Pooling settings{{*window, ones, Shape(ones.size(), 0), Shape(ones.size(), 0)}, *window};
    return is_max ? ops::max_pool(settings, x) : ops::average_pool({settings}, x);
  }
  for (int64_t i = 0; i < std::ssize(counts); ++i) x = pool_axis_adaptively(x, i + 2, counts[i], is_max);
  return x;
}

Values stacked_recurrent(CellKind kind, Value x, std::span<const CellParameters> cells, int64_t directions,
                         const Values& first_states, const Dim& hidden, Value lengths) {
  const CellLayout layout = layout_of(kind);
  const int64_t count = std::ssize(cells);
  if (count == 0 || count % directions != 0 || std::ssize(first_states) != ops::states_of(layout.cell.kind)) {
    throw model_error("{} cells and {} states do not make layers of {} directions", count, first_states.size(),
                      directions);
  }
  const auto in_order = [&](Value parameter) {
    if (!parameter) return parameter;
    return ops::concat(ops::permuted(split(parameter, 0, Shape(layout.gates.size(), hidden)), layout.gates), 0);
  };

  ops::require_rank(x, 3, "the input");
  std::vector<Values> last_states(first_states.size());
  for (int64_t first = 0; first < count; first += directions) {
    std::vector<ops::RecurrentDirection> sides;
    for (int64_t i = first; i < first + directions; ++i) {
      Values initial;
      for (const Value all : first_states)
        initial.push_back(ops::entry(ops::with_shape(all, {count, x.dim(1), hidden}, "an initial state"), 0, i));
      const CellParameters& own = cells[i];
      sides.push_back({.inputs = ops::contract("tbi,gi->tbg", x, in_order(own.input_weights), in_order(own.input_bias)),
                       .weights = in_order(own.state_weights),
                       .bias = in_order(own.state_bias),
                       .initial = std::move(initial),
                       .is_reversed = !sides.empty(),
                       .cell = layout.cell});
    }
    const Values results = ops::recurrent_layer(sides, lengths);
    for (size_t state = 0; state < last_states.size(); ++state)
      last_states[state].push_back(ops::move_axis(results[state], 1, 0));
    x = ops::merge_trailing_axes(results.back(), 2);
  }
  Values outputs = {x};
  for (const Values& states : last_states) outputs.push_back(ops::concat(states, 0));
  return outputs;
}

}  // namespace ferrule::idioms
