// The weights that go with a Fourier transform. They are worked out in doubles.
#include <numbers>

#include "importers/onnx/operators/building_blocks.h"

namespace ferrule::onnx {
namespace {

using ops::cast;
using ops::select;

Value count_to(const NodeContext& node, const Dim& count) { return cast(ops::iota(node.graph(), count), DType::F64); }

/// a0 - a1 cos(t) + a2 cos(2t), over one turn of t.
Value cosine_window(const NodeContext& node, double a0, double a1, double a2 = 0) {
  const Dim size = node.size(node.input(0), plain_sizes);
  const Value n = count_to(node, size);
  const Value angle = 2 * std::numbers::pi * n / ops::size_like(n, node.flag("periodic", true) ? size : size - 1);
  Value window = a0 - a1 * ops::cos(angle);
  if (a2 != 0) window = window + a2 * ops::cos(2 * angle);
  return cast(window, node.dtype("output_datatype", DType::F32));
}

Value convert_blackman(const NodeContext& node) { return cosine_window(node, 0.42, 0.5, 0.08); }
Value convert_hann(const NodeContext& node) { return cosine_window(node, 0.5, 0.5); }
Value convert_hamming_17(const NodeContext& node) { return cosine_window(node, 25.0 / 46, 21.0 / 46); }

Value convert_hamming(const NodeContext& node) {
  return cosine_window(node, node.real("alpha", 0.54), node.real("beta", 0.46));
}

/// One triangle for each band. Their corners are evenly spaced in log(1 + hertz / 700), and then rounded down to a bin.
Value convert_mel_weight_matrix(const NodeContext& node) {
  constexpr double knee_hertz = 700;
  const Dim bands = node.size(node.input(0), plain_sizes);
  const Dim dft_length = node.size(node.input(1), plain_sizes);
  const auto real = [&](size_t position) { return cast(as_scalar(node.input(position)), DType::F64); };
  const Value lowest = ops::log(1 + real(3) / knee_hertz);
  const Value spacing = (ops::log(1 + real(4) / knee_hertz) - lowest) / (real(0) + 2);
  const auto corner = [&](double offset) {
    const Value hertz = knee_hertz * (ops::exp(lowest + (count_to(node, bands) + offset) * spacing) - 1);
    return ops::floor((real(1) + 1) * hertz / real(2));
  };
  const Value left = corner(0);
  const Value peak = corner(1);
  const Value right = corner(2);

  const Value bin = ops::unsqueeze(count_to(node, loop::floor_div(dft_length, 2) + 1), {1});
  const Value rising = (bin - left) / (peak - left);
  const Value slope = select(bin < peak, rising, (right - bin) / (right - peak));
  return cast(select(ops::equal(bin, peak), 1, ops::max(slope, 0)), node.dtype("output_datatype", DType::F32));
}

}  // namespace

void add_window_converters(ConverterTable& table) {
  table.add("BlackmanWindow", 17, convert_blackman);
  table.add("HammingWindow", 17, convert_hamming_17);
  table.add("HammingWindow", 29, convert_hamming);
  table.add("HannWindow", 17, convert_hann);
  table.add("MelWeightMatrix", 17, convert_mel_weight_matrix);
}

}  // namespace ferrule::onnx
