#include "calls/graph.h"
#include "calls/libraries.h"

namespace ferrule::cudnn {
namespace {

Layout channels_last(const Dims& shape) {
  Dims order{0};
  for (int64_t axis = 2; axis < std::ssize(shape); ++axis) order.push_back(axis);
  order.push_back(1);
  return {shape, strides_in_order(shape, order)};
}

std::vector<cudnnBackendNumericalNote_t> unwanted_in(Precision precision) {
  // An FFT, or Winograd on large tiles, loses digits and spreads one NaN far.
  std::vector notes{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_FFT,
                    CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13};
  // On float32 tensors, tensor cores mean TF32. And cuDNN's Winograd has no check of its input's range.
  if (precision == Precision::Float32)
    notes.insert(notes.end(), {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_WINOGRAD});
  return notes;
}

}  // namespace

// In the order of cuDNN's precompiled kernels: convolution, residual, bias, ReLU.
Call cudnn_convolution(const Layer& layer) {
  const auto& window = std::get<Convolution>(layer.operation);
  const Layout image = channels_last(window.output);
  Dims per_channel(window.output.size(), 1);
  per_channel[1] = window.output[1];

  Graph graph(layer);
  std::vector<Descriptor> terms;
  if (layer.has(Residual)) terms.push_back(graph.operand(Residual, image));
  if (layer.has(Bias)) terms.push_back(graph.operand(Bias, channels_last(per_channel)));
  size_t operations_left = 1 + terms.size() + (layer.relu ? 1 : 0);
  const bool is_fused = operations_left > 1;
  const auto next = [&] { return --operations_left == 0 ? graph.operand(Result, image) : graph.inner(image); };

  const Descriptor x = graph.operand(Left, channels_last(window.input));
  const Descriptor weights = graph.operand(
      Right, window.has_channels_last_weights ? channels_last(window.weights) : row_major(window.weights));
  Descriptor y = graph.convolve(window, x, weights, next());
  for (const Descriptor& term : terms) y = graph.apply(CUDNN_POINTWISE_ADD, {y, term}, next());
  if (layer.relu) graph.apply(CUDNN_POINTWISE_RELU_FWD, {y}, next());

  // The fallback engines take anything, slowly, so less fusion is tried before them.
  std::vector heuristics{CUDNN_HEUR_MODE_A};
  if (!is_fused) heuristics.push_back(CUDNN_HEUR_MODE_FALLBACK);
  return graph.call(heuristics, unwanted_in(layer.precision));
}

}  // namespace ferrule::cudnn
