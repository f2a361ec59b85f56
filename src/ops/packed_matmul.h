#pragma once

#include "graph/builder.h"

/// Weights of a few bits. They are unsigned codes, packed into bytes along the last axis with the first in the lowest
/// bits.
namespace ferrule::ops {

/// y[..., n] = sum over k of x[..., k] * (code[n, k] - zero_point[n, block]) * scale[n, block], where the block is
/// k // block_size. x and y are float32. The zero points are floats, a single float, or packed like the codes.
struct PackedMatMul {
  static constexpr std::string_view name = "packed_matmul";
  int64_t bits = 4;
  int64_t block_size = 32;
  bool may_round_input = false;  ///< Whether a kernel may round each block of x to 8 bits.
  static constexpr auto fields =
      std::tuple{field("bits", &PackedMatMul::bits), field("block_size", &PackedMatMul::block_size),
                 field("may_round_input", &PackedMatMul::may_round_input)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& codes, const TensorType& scales,
                   const TensorType& zero_points) const;
  Formula lower(const Index& at, const Operand& x, const Operand& codes, const Operand& scales,
                const Operand& zero_points) const;
};

Value packed_matmul(PackedMatMul settings, Value x, Value codes, Value scales, Value zero_points);

/// Throws unless `bits` is 2, 4 or 8.
int64_t codes_per_byte(int64_t bits);
/// What `pack_codes` adds to an integer of this type to make it unsigned.
int code_offset(DType dtype);
/// Integers of 2, 4 or 8 bits as packed codes.
Tensor pack_codes(const Tensor& integers);
/// The first `count` codes of each row, each in a byte of its own.
Value unpack_codes(Value packed, int64_t bits, const Dim& count);

}  // namespace ferrule::ops
