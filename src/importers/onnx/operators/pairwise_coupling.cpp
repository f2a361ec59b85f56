#include "importers/onnx/operators/pairwise_coupling.h"

#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

constexpr int64_t max_sweeps = 100;
constexpr double tolerance_for_all_classes = 0.005;

/// The matrices Q, for which the probabilities p minimise p'Qp.
Value coupling_matrices(Value odds) {
  const Value reverse = ops::transpose(odds, {1, 0, 2});
  return ops::select(ops::equal(positions(odds, 0), positions(odds, 1)), ops::reduce_sum(reverse * reverse, {1}),
                     -(odds * reverse));
}

Value times(Value q, Value p) { return ops::squeeze(ops::reduce_sum(q * p, {1}), {1}); }

/// At the minimum, every element of Qp equals p'Qp.
Value residuals(Value q, Value p) {
  const Value qp = times(q, p);
  return ops::reduce_sum(p * qp, {0}) - qp;
}

/// Moves each probability in turn to where its residual is zero, and normalises them again.
Value sweep(Value q, Value start) {
  const auto step = [&](const Dim& i, const Values& carried) -> Values {
    const Value p = carried[0];
    const Value qp = carried[1];
    const Value row = ops::entry(q, 0, i);
    const Value change = (ops::reduce_sum(p * qp, {0}) - ops::entry(qp, 0, i)) / ops::entry(row, 0, i);
    const Value is_moved = ops::equal(positions(p, 0), ops::size_value(p.builder(), i));
    return {ops::select(is_moved, p + change, p) / (1.0 + change), (qp + change * row) / (1.0 + change)};
  };
  return ops::repeat(q.builder(), q.dim(0), {start, times(q, start)}, step).front();
}

}  // namespace

Value couple_pairwise(Value odds) {
  GraphBuilder& graph = odds.builder();
  const Value q = coupling_matrices(odds);
  const auto classes = static_cast<double>(*odds.dim(0).integer());
  const Value uniform = ops::broadcast(ops::scalar_like(odds, 1 / classes), {odds.dim(0), odds.dim(2)});
  Region body = graph.build_region([&]() -> Values {
    graph.add_input("", {DType::I64, {}});
    const Value p = graph.add_input("", uniform.type());
    const Value is_off = ops::abs(residuals(q, p)) >= tolerance_for_all_classes / classes;
    const Value goes_on = ops::reduce_max(ops::cast(is_off, DType::F32), {0});
    return {as_scalar(ops::reduce_max(goes_on, {1})) > 0.0, ops::select(goes_on > 0.0, sweep(q, p), p)};
  });
  return ops::repeat(max_sweeps, ops::scalar(graph, DType::Bool, 1), {uniform}, std::move(body)).front();
}

}  // namespace ferrule::onnx
