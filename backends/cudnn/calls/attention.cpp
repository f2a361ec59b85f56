// cuDNN recognises flash attention by its exact graph, which is therefore the one that NVIDIA's frontend writes.
#include "calls/graph.h"
#include "calls/libraries.h"

namespace ferrule::cudnn {
namespace {

Layout positions_first(const Dims& shape) { return {shape, strides_in_order(shape, {0, 2, 1, 3})}; }

Layout transposed(Layout layout) {
  std::swap(layout.shape[2], layout.shape[3]);
  std::swap(layout.strides[2], layout.strides[3]);
  return layout;
}

}  // namespace

Call cudnn_attention(const Layer& layer) {
  const auto& attention = std::get<Attention>(layer.operation);
  const auto for_each_query = [&](int64_t count) {
    Dims shape = attention.queries;
    shape[3] = count;
    return shape;
  };
  const Layout table = row_major(for_each_query(attention.keys[2]));
  const Layout column = row_major(for_each_query(1));

  Graph graph(layer);
  const Descriptor queries = graph.operand(Left, positions_first(attention.queries));
  const Descriptor keys = graph.operand(Right, transposed(positions_first(attention.keys)));
  const Descriptor values = graph.operand(Values, positions_first(attention.values));
  const Descriptor result = graph.operand(Result, positions_first(for_each_query(attention.values[3])));
  const Descriptor scale = graph.number(attention.scale, table.shape.size());

  Descriptor scores = graph.multiply(queries, keys, graph.inner(table));
  scores = graph.apply(CUDNN_POINTWISE_MUL, {scores, scale}, graph.inner(table));
  if (layer.has(Bias)) {
    const Descriptor bias = graph.operand(Bias, row_major(attention.bias));
    scores = graph.apply(CUDNN_POINTWISE_ADD, {scores, bias}, graph.inner(table));
  }
  const Descriptor peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.inner(column));
  const Descriptor lowered = graph.apply(CUDNN_POINTWISE_SUB, {scores, peak}, graph.inner(table));
  const Descriptor powers = graph.apply(CUDNN_POINTWISE_EXP, {lowered}, graph.inner(table));
  const Descriptor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph.inner(column));
  // The statistics that training would keep. Nothing reads them.
  const Descriptor log_total = graph.apply(CUDNN_POINTWISE_LOG, {total}, graph.inner(column));
  graph.apply(CUDNN_POINTWISE_ADD, {peak, log_total}, graph.inner(column));
  const Descriptor weights =
      graph.apply(CUDNN_POINTWISE_DIV, {powers, total}, graph.inner(table, cudnn_type_of(layer.precision)));
  graph.multiply(weights, values, result);
  return graph.call({CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC});
}

}  // namespace ferrule::cudnn
