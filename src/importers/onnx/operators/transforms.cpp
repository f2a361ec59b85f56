// Fourier transforms and determinants. A complex tensor has a last axis of size 2, and the library works in float64.

#include "importers/common/fourier.h"
#include "importers/common/idioms.h"
#include "importers/onnx/converter_table.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

constexpr loop::Interval positive = {1, loop::max_size};

Value as_complex(Value signal) {
  ops::require_float(signal, "the signal");
  const Dim parts = signal.dim(-1);
  signal = ops::require(signal, parts >= 1 && parts <= 2, "the last axis has size {}, and a number has 1 or 2 parts",
                        {parts});
  return idioms::with_size(ops::cast(signal, DType::F64), -1, 2);
}

int64_t dft_axis(const NodeContext& node) {
  if (node.opset() < 20) return node.integer("axis", 1);
  if (!node.optional_input(2)) return -2;
  return node.known_integers(ops::reshape(node.input(2), {}), "the axis").front();
}

Value convert_dft(const NodeContext& node) {
  const Value signal = node.input(0);
  const int64_t axis = normalise_axis(dft_axis(node), signal.rank());
  if (axis == signal.rank() - 1)
    throw model_error("the last axis holds the parts of a number, and cannot be transformed");
  const bool is_inverse = node.flag("inverse");
  const bool is_one_sided = node.flag("onesided");
  const Dim own_length = is_inverse && is_one_sided ? (signal.dim(axis) - 1) * 2 : signal.dim(axis);
  const Dim length = node.optional_input(1) ? node.size(node.input(1), positive) : own_length;

  Value x = ops::move_axis(as_complex(signal), axis, -2);
  if (is_inverse) {
    x = is_one_sided ? idioms::inverse_real_fft(x, length) : idioms::inverse_fft(idioms::with_size(x, -2, length));
  } else {
    x = idioms::fft(idioms::with_size(x, -2, length), is_one_sided);
  }
  return ops::cast(ops::move_axis(x, -2, axis), signal.dtype());
}

Value convert_stft(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  // ONNX Runtime also takes a real signal that has no last axis, and PyTorch's exporter writes one.
  const Value signal = node.input(0).rank() == 2 ? ops::unsqueeze(node.input(0), {2}) : node.input(0);
  ops::require_rank(signal, 3, "the signal");
  const Value window = node.optional_input(2);
  const Dim step = node.size(node.input(1), positive);
  if (step->bounds.max < 1) throw model_error("the frame step must be positive");
  const Dim own_length = window ? window.dim(0) : signal.dim(1);
  const Dim length = node.optional_input(3) ? node.size(node.input(3), positive) : own_length;

  const Value starts =
      ops::iota(graph, loop::floor_div(signal.dim(1) - length, step) + 1) * ops::size_value(graph, step);
  Value frames = ops::gather(as_complex(signal), ops::unsqueeze(starts, {1}) + ops::iota(graph, length), 1);
  if (window)
    frames = frames * ops::unsqueeze(ops::cast(ops::with_shape(window, {length}, "the window"), DType::F64), {1});
  return ops::cast(idioms::fft(frames, node.flag("onesided", true)), signal.dtype());
}

Value convert_det(const NodeContext& node) {
  const Value x = node.input(0);
  if (x.rank() < 2) throw model_error("it needs matrices, not {}", to_string(x.type()));
  return ops::cast(idioms::for_each_matrix("library.determinant", ops::cast(x, DType::F64), {}), x.dtype());
}

}  // namespace

void add_transform_converters(ConverterTable& table) {
  table.add("Det", 11, convert_det);
  table.add("DFT", 17, convert_dft);
  table.add("STFT", 17, convert_stft);
}

}  // namespace ferrule::onnx
