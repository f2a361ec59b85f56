// What ONNX Runtime's weight-only quantiser writes: matmuls and embeddings whose weights have a scale for each block.
#include <algorithm>
#include <array>

#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/quantization.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/packed_matmul.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

int64_t size_attribute(const NodeContext& node, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t size = node.integer(name, fallback);
  if (size < 0 || size > INT32_MAX) throw model_error("{} is {}, and must be from 0 to {}", name, size, INT32_MAX);
  return size;
}

/// With `g_idx` any feature may belong to any block, so the weights are written out in full.
Value matmul_in_listed_blocks(const PackedMatMul& format, Value x, Value codes, Value scales, Value zero_points,
                              Value blocks) {
  blocks = check_positions(slice_axis(blocks, 0, 0, x.dim(-1)), scales.dim(1));
  const auto by_feature = [&](Value parameter) {
    return cast(parameter.rank() == 0 ? parameter : gather(parameter, blocks, 1), DType::F32);
  };
  if (!is_float(zero_points.dtype())) zero_points = unpack_codes(zero_points, format.bits, scales.dim(1));
  const Value centred = cast(unpack_codes(codes, format.bits, x.dim(-1)), DType::F32) - by_feature(zero_points);
  return matmul(x, transpose(centred * by_feature(scales), {1, 0}));
}

Value nbits_product(const NodeContext& node, Value x, int64_t columns) {
  const PackedMatMul format{node.integer("bits", 4), size_attribute(node, "block_size"),
                            node.integer("accuracy_level", 0) == int8_accuracy};
  const int64_t per_byte = codes_per_byte(format.bits);
  if (format.block_size == 0 || format.block_size % per_byte != 0) {
    throw model_error("a block of {} codes of {} bits does not fill whole bytes", format.block_size, format.bits);
  }
  // Older files have these flat.
  const auto by_column = [&](Value parameter, const Dim& length, std::string_view what) {
    const Value flat = reshape(parameter, {product(parameter.shape())});
    return reshape(with_shape(flat, {length * columns}, what), {Dim(columns), length});
  };
  const Dim blocks = loop::ceil_div(x.dim(-1), format.block_size);
  const Value codes = by_column(node.input(1), blocks * (format.block_size / per_byte), "B");
  const Value scales = by_column(node.input(2), blocks, "the scales");
  Value zero_points = middle_code(node.graph(), format.bits);
  if (const Value given = node.optional_input(3)) {
    zero_points = by_column(given, is_float(given.dtype()) ? blocks : loop::ceil_div(blocks, per_byte), "zero_points");
  }

  const Value listed_blocks = node.optional_input(4);
  return listed_blocks ? matmul_in_listed_blocks(format, x, codes, scales, zero_points, listed_blocks)
                       : packed_matmul(format, x, codes, scales, zero_points);
}

Value convert_matmul_nbits(const NodeContext& node) {
  if (node.flag("weight_prepacked")) {
    throw unsupported_error("its weights are laid out for a GPU").with_help("quantise with weight_prepacked=0");
  }
  const Value a = node.input(0);
  require_float(a, "A");
  if (a.rank() == 0) throw model_error("a scalar cannot be an operand of a matmul");
  const Shape rows = sizes_between(a, 0, a.rank() - 1);
  const Value x = cast(with_shape(a, joined({rows, {Dim(size_attribute(node, "K"))}}), "A"), DType::F32);
  const int64_t columns = size_attribute(node, "N");

  const bool is_omitted = product(node.input(1).shape()).is(0);
  Value y = is_omitted ? broadcast(scalar_like(x, 0), joined({rows, {Dim(columns)}})) : nbits_product(node, x, columns);
  if (const Value bias = node.optional_input(5)) y = y + cast(with_shape(bias, {Dim(columns)}, "the bias"), DType::F32);
  return cast(y, a.dtype());
}

/// What the 16 codes of bitsandbytes stand for, as shares of their block's largest magnitude.
Value bnb4_levels(const NodeContext& node) {
  constexpr std::array<float, 16> float4{0,  1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5,  1.0F / 6,  0.25,
                                         -0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5, -1.0F / 6, -0.25};
  constexpr std::array<float, 16> normal_float4{
      -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,  1};
  const int64_t type = node.integer("quant_type");
  if (type != 0 && type != 1) throw model_error("`quant_type` is {}, and must be 0 or 1", type);
  std::vector<Dim> levels;
  for (const float level : type == 0 ? float4 : normal_float4) levels.emplace_back(Scalar::of_real(DType::F32, level));
  return from_contents(node.graph(), DType::F32, levels, {16});
}

/// The blocks run on from one row of the weights into the next, and a byte has its first code in its high half.
Value convert_matmul_bnb4(const NodeContext& node) {
  const int64_t block_size = size_attribute(node, "block_size");
  if (block_size == 0) throw model_error("the block size is 0");
  const Dim columns = size_attribute(node, "N");
  const Dim depth = size_attribute(node, "K");
  const Dim count = columns * depth;
  const Value bytes = with_shape(merge_trailing_axes(node.input(1), 0), {loop::ceil_div(count, 2)}, "B");
  const Value scales = with_shape(merge_trailing_axes(node.input(2), 0), {loop::ceil_div(count, block_size)}, "absmax");

  const Value position = reshape(iota(node.graph(), count), {columns, depth});
  const Value byte = cast(gather(bytes, position / 2, 0), DType::I64);
  const Value codes = select(equal(position & scalar_like(position, 1), 0), byte / 16, byte & scalar_like(byte, 15));
  const Value weights = gather(bnb4_levels(node), codes, 0) *
                        cast(gather(scales, position / static_cast<double>(block_size), 0), DType::F32);
  const Value x = node.input(0);
  return cast(matmul(cast(x, DType::F32), node.flag("transB", true) ? transpose(weights, {1, 0}) : weights), x.dtype());
}

/// Gathers from a table whose elements may be packed along its last axis, and gives float32.
Value gather_numbers(Value table, int64_t bits, const Shape& shape, Value indices, int64_t axis) {
  const DType dtype = table.dtype();
  const bool keeps_rows = axis != table.rank() - 1;
  const auto real = [](Value numbers) { return cast(numbers, DType::F32); };
  if (dtype == DType::U8 && keeps_rows) return real(unpack_codes(gather(table, indices, axis), bits, shape.back()));
  if (dtype == DType::U8) return real(gather(unpack_codes(table, bits, shape.back()), indices, axis));
  if (is_integer(dtype) && bits_of(dtype) < 8 && keeps_rows && table.constant()) {
    const Value packed = constant(table.builder(), pack_codes(table.constant()));
    return gather_numbers(packed, bits_of(dtype), shape, indices, axis) - code_offset(dtype);
  }
  return real(gather(broadcast(table, shape), indices, axis));
}

Value convert_gather_block_quantized(const NodeContext& node) {
  const Value data = node.input(0);
  const Value scales = node.input(2);
  require_float(scales, "the scales");
  require_rank(scales, data.rank(), "the scales");
  const int64_t gather_axis = normalise_axis(node.integer("gather_axis", 0), data.rank());
  const int64_t block_axis = normalise_axis(node.integer("quantize_axis", 1), data.rank());
  const int64_t bits = node.integer("bits", 4);
  const int64_t stated_block_size = size_attribute(node, "block_size", 128);
  const int64_t block_size = stated_block_size == 0 ? loop::max_size : stated_block_size;

  Shape shape = data.shape();
  if (data.dtype() == DType::U8) shape.back() = shape.back() * codes_per_byte(bits);
  Shape blocks = shape;
  blocks[block_axis] = loop::ceil_div(shape[block_axis], block_size);

  // An index that is out of range selects zeros.
  const Value given = cast(node.input(1), DType::I64);
  const Value size = size_value(node.graph(), shape[gather_axis]);
  const Value indices = select(given < 0, given + size, given);
  const Value is_valid = (indices >= 0) & (indices < size);

  const auto by_element = [&](Value parameter) {
    const auto block_of = [&](Value position) { return position / static_cast<double>(block_size); };
    if (block_axis == gather_axis) return gather_numbers(parameter, bits, blocks, block_of(indices), gather_axis);
    return gather(gather_numbers(parameter, bits, blocks, indices, gather_axis),
                  block_of(iota(node.graph(), shape[block_axis])),
                  block_axis < gather_axis ? block_axis : block_axis + indices.rank() - 1);
  };
  Value y = gather_numbers(data, bits, shape, indices, gather_axis);
  if (const Value zero_points = node.optional_input(3)) {
    y = y - by_element(zero_points);
  } else if (data.dtype() == DType::U8) {
    y = y - middle_code(node.graph(), bits);
  }
  const Shape trailing(data.rank() - 1 - gather_axis, int64_t{1});
  y = select(reshape(is_valid, joined({is_valid.shape(), trailing})), y * by_element(scales), 0);
  return cast(y, scales.dtype());
}

}  // namespace

void add_microsoft_weights_converters(ConverterTable& table) {
  table.add("com.microsoft", "GatherBlockQuantized", 1, convert_gather_block_quantized);
  table.add("com.microsoft", "MatMulBnb4", 1, convert_matmul_bnb4);
  table.add("com.microsoft", "MatMulNBits", 1, convert_matmul_nbits);
}

}  // namespace ferrule::onnx
