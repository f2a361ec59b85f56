// DequantizePacked: the block formats of GGUF files, apart from those that need a large codebook.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"

namespace ferrule::onnx {
namespace {

using loop::Operation;
using ops::cast;

// Every value here has one row for each block. Fields are int32.

Value table(Value like, const std::vector<int64_t>& entries) {
  return cast(ops::constant(like.builder(), Tensor::of_integers(entries)), DType::I32);
}

Value shifted_right(Value x, ops::Term count) {
  return ops::elementwise(Operation::ShiftRight, {x, count.value ? count.value : ops::scalar_like(x, count.number)});
}

Value low_bits(Value x, int count) { return x & ops::scalar_like(x, (1 << count) - 1); }

/// The bytes of the blocks.
struct PackedBlocks {
  Value all;

  Value bytes(int64_t first, int64_t count) const { return ops::slice_axis(all, 1, first, count); }
  Value signed_bytes(int64_t first, int64_t count) const { return cast(bytes(first, count), DType::I8); }
  Value word(int64_t first) const { return bytes(first, 1) + bytes(first + 1, 1) * 0x100; }
  Value half(int64_t first) const { return cast(ops::bitcast(cast(word(first), DType::U16), DType::F16), DType::F32); }
  Value single(int64_t first) const { return ops::bitcast(word(first) + word(first + 2) * 0x10000, DType::F32); }

  /// Each run of bytes as [block, run, 1, byte].
  Value runs(int64_t first, int64_t count, int64_t run) const {
    return ops::split_axis(bytes(first, count), 1, {count / run, 1, run});
  }

  /// Codes of `width` bits. A run of bytes gives the lowest code of each of its bytes, then the next of each, and so
  /// on.
  Value codes(int64_t first, int64_t count, int width, int64_t run) const {
    const Value shifts = ops::unsqueeze(cast(ops::iota(all.builder(), 8 / width), DType::I32) * width, {1});
    return ops::merge_trailing_axes(low_bits(shifted_right(runs(first, count, run), shifts), width), 1);
  }

  /// Likewise for codes that are the leading ternary digits of each byte, read as a fraction of 256.
  Value trits(int64_t first, int64_t count, int64_t digits) const {
    const Value powers = ops::unsqueeze(ops::slice_axis(table(all, {1, 3, 9, 27, 81}), 0, 0, digits), {1});
    return ops::merge_trailing_axes(low_bits(runs(first, count, count) * powers, 8) * 3 / 0x100, 1);
  }
};

Value real(Value x) { return cast(x, DType::F32); }

/// One number for each of the equal parts of a block, repeated for the elements of its part.
Value over_parts(Value x, const Dim& block_size) {
  const Shape parts{x.dim(0), x.dim(1), loop::floor_div(block_size, x.dim(1))};
  return ops::merge_trailing_axes(ops::broadcast(ops::unsqueeze(x, {2}), parts), 1);
}

Value scaled(Value scales, Value codes) { return over_parts(scales, codes.dim(1)) * real(codes); }

Value looked_up(Value codes, const std::vector<int64_t>& entries) {
  return ops::gather(table(codes, entries), cast(codes, DType::I64), 0);
}

Value nonlinear(Value codes) {
  return looked_up(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

/// Twice the value of each 4-bit float.
Value doubled_float4(Value codes) {
  return looked_up(codes, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Value five_bit_codes(const PackedBlocks& b, int64_t first) {
  return b.codes(first + 4, 16, 4, 16) + b.codes(first, 4, 1, 1) * 16;
}

Value q2_k(const PackedBlocks& b) {
  const Value parts = b.bytes(0, 16);
  return scaled(b.half(80) * real(low_bits(parts, 4)), b.codes(16, 64, 2, 32)) -
         over_parts(b.half(82) * real(shifted_right(parts, 4)), 256);
}

Value q3_k(const PackedBlocks& b) {
  const Value scales = b.codes(96, 8, 4, 8) + b.codes(104, 4, 2, 4) * 16 - 32;
  return scaled(b.half(108) * real(scales), b.codes(32, 64, 2, 32) + b.codes(0, 32, 1, 32) * 4 - 4);
}

/// Q4_K and Q5_K keep eight scales and eight minima, of six bits each, in twelve bytes.
Value with_six_bit_scales(const PackedBlocks& b, Value codes) {
  const auto eight = [&](int64_t first, Value nibbles) {
    return real(ops::concat({low_bits(b.bytes(first, 4), 6), nibbles + shifted_right(b.bytes(first, 4), 6) * 16}, 1));
  };
  return scaled(b.half(0) * eight(4, low_bits(b.bytes(12, 4), 4)), codes) -
         over_parts(b.half(2) * eight(8, shifted_right(b.bytes(12, 4), 4)), 256);
}

Value q6_k(const PackedBlocks& b) {
  return scaled(b.half(208) * real(b.signed_bytes(192, 16)),
                b.codes(0, 128, 4, 64) + b.codes(128, 64, 2, 32) * 16 - 32);
}

Value iq4_xs(const PackedBlocks& b) {
  const Value scales = b.codes(4, 4, 4, 1) + b.codes(2, 2, 2, 1) * 16 - 32;
  return scaled(b.half(0) * real(scales), nonlinear(b.codes(8, 128, 4, 16)));
}

Value tq1_0(const PackedBlocks& b) {
  return scaled(b.half(52), ops::concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1) - 1);
}

/// The scale is 2 to the power of its byte less 128, which is subnormal for the bytes 0 and 1.
Value mxfp4(const PackedBlocks& b) {
  const Value exponent = b.bytes(0, 1);
  const Value bits = ops::select(exponent < 2, (exponent + 1) * (1 << 21), (exponent - 1) * (1 << 23));
  return scaled(ops::bitcast(bits, DType::F32), doubled_float4(b.codes(1, 16, 4, 16)));
}

/// The scales are unsigned 8-bit floats with no NaN: its code stands for zero, and with the top bit set for 480.
Value nvfp4(const PackedBlocks& b) {
  const Value code = b.bytes(0, 4);
  const Value scales = real(ops::bitcast(cast(low_bits(code, 7), DType::U8), DType::F8E4M3FN));
  const Value special = real(ops::select(ops::equal(code, 0xFF), 480, ops::scalar_like(code, 0)));
  return scaled(ops::select(is_nan(scales), special, scales) / 2, doubled_float4(b.codes(4, 32, 4, 8)));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const PackedBlocks&);
};

// clang-format off
constexpr auto formats = std::to_array<Format>({
    {"gguf:q1_0", 128, 18, [](const PackedBlocks& b) { return scaled(b.half(0), b.codes(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const PackedBlocks& b) { return scaled(b.half(0), b.codes(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const PackedBlocks& b) { return scaled(b.half(0), b.codes(2, 16, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](const PackedBlocks& b) { return scaled(b.half(0), b.codes(4, 16, 4, 16)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const PackedBlocks& b) { return scaled(b.half(0), five_bit_codes(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const PackedBlocks& b) { return scaled(b.half(0), five_bit_codes(b, 4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const PackedBlocks& b) { return scaled(b.half(0), b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const PackedBlocks& b) { return scaled(b.half(0), b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const PackedBlocks& b) { return with_six_bit_scales(b, b.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, [](const PackedBlocks& b) {
       return with_six_bit_scales(b, b.codes(48, 128, 4, 32) + b.codes(16, 32, 1, 32) * 16); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const PackedBlocks& b) { return scaled(b.single(0), b.signed_bytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18, [](const PackedBlocks& b) { return scaled(b.half(0), nonlinear(b.codes(2, 16, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](const PackedBlocks& b) { return scaled(b.half(64), b.codes(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
});
// clang-format on

Value convert_dequantize_packed(const NodeContext& node) {
  const std::string name = node.text("format");
  const auto* format = std::ranges::find(formats, name, &Format::name);
  if (format == formats.end()) throw unsupported_error("the format \"{}\" is not supported", name);
  const std::vector<int64_t> shape = node.integers("shape");
  const int64_t count = byte_size(DType::U8, shape) / format->elements;
  if (shape.empty() || shape.back() % format->elements != 0) {
    throw model_error("the shape [{}] does not end in whole blocks of {}", fmt::join(shape, ", "), format->elements);
  }
  const Value bytes = ops::with_shape(node.input(0), {count * format->bytes}, "the packed data");
  const Value values = format->decode({cast(ops::reshape(bytes, {count, format->bytes}), DType::I32)});
  return cast(ops::reshape(values, to_shape(shape)), node.dtype("output_dtype", DType::F32));
}

}  // namespace

void add_gguf_converters(ConverterTable& table) { table.add("DequantizePacked", 29, convert_dequantize_packed); }

}  // namespace ferrule::onnx
