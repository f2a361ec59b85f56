#include "ops/packed_matmul.h"

#include <algorithm>

#include "graph/define_op.h"
#include "ops/nn/common.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

Expr code_at(const Operand& packed, int64_t bits, const Expr& row, const Expr& position) {
  const int64_t per_byte = codes_per_byte(bits);
  const Expr byte = loop::cast(DType::I32, packed({row, loop::floor_div(position, per_byte)}));
  return (byte >> loop::cast(DType::I32, position % per_byte * bits)) & ((1 << bits) - 1);
}

}  // namespace

TensorType PackedMatMul::infer(Inference& inference, const TensorType& x, const TensorType& codes,
                               const TensorType& scales, const TensorType& zero_points) const {
  const int64_t per_byte = codes_per_byte(bits);
  if (block_size < 1 || block_size > loop::max_size)
    throw model_error("the block size {} is not from 1 to {}", block_size, loop::max_size);
  if (x.rank() == 0) throw model_error("a scalar cannot be an operand of a matmul");
  if (!is_float(scales.dtype)) throw model_error("the scales must be floats, not {}", to_string(scales));
  inference.require_dtype(x, DType::F32, "the input");
  inference.require_dtype(codes, DType::U8, "the codes");
  inference.require_rank(codes, 2, "the codes");
  inference.require(x.dim(-1) <= codes.dim(1) * per_byte, "the input has {} features, and the weights at most {}",
                    {x.dim(-1), codes.dim(1) * per_byte});

  const auto require_rows = [&](const TensorType& parameter, const Dim& length, std::string_view what) {
    inference.require_rank(parameter, 2, what);
    inference.require_equal(codes.dim(0), parameter.dim(0), "column count");
    inference.require_equal(length, parameter.dim(1), "block count");
  };
  const Dim blocks = loop::ceil_div(x.dim(-1), block_size);
  require_rows(scales, blocks, "the scales");
  if (!is_float(zero_points.dtype)) {
    inference.require_dtype(zero_points, DType::U8, "the zero points");
    require_rows(zero_points, loop::ceil_div(blocks, per_byte), "the zero points");
  } else if (zero_points.rank() > 0) {
    require_rows(zero_points, blocks, "the zero points");
  }

  TensorType result = x;
  result.shape.back() = codes.dim(0);
  return result;
}

Formula PackedMatMul::lower(const Index& at, const Operand& x, const Operand& codes, const Operand& scales,
                            const Operand& zero_points) const {
  const ReductionAxis k = ReductionAxis::over(x.dim(-1));
  const Expr& column = at.back();
  const Expr block = loop::floor_div(k.variable, block_size);
  const Expr zero_point = zero_points.rank() == 0       ? zero_points({})
                          : is_float(zero_points.dtype) ? zero_points({column, block})
                                                        : code_at(zero_points, bits, column, block);
  const auto real = [](const Expr& number) { return loop::cast(DType::F32, number); };
  const Expr centred = real(code_at(codes, bits, column, k.variable)) - real(zero_point);

  Index source = at;
  source.back() = k.variable;
  return {loop::Operation::Add, {k}, x(source) * (centred * real(scales({column, block})))};
}

Value packed_matmul(PackedMatMul settings, Value x, Value codes, Value scales, Value zero_points) {
  return add_node(settings, {x, codes, scales, zero_points});
}

int64_t codes_per_byte(int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) throw model_error("bits is {}, and must be 2, 4 or 8", bits);
  return 8 / bits;
}

int code_offset(DType dtype) { return is_signed(dtype) ? 1 << (bits_of(dtype) - 1) : 0; }

Tensor pack_codes(const Tensor& integers) {
  const int bits = bits_of(integers.dtype());
  const int offset = code_offset(integers.dtype());
  const int64_t per_byte = codes_per_byte(bits);
  std::vector<int64_t> shape = integers.shape();
  const int64_t length = std::exchange(shape.back(), (shape.back() + per_byte - 1) / per_byte);

  const Tensor packed = Tensor::allocate(DType::U8, std::move(shape));
  auto* to = packed.mutable_data<uint8_t>();
  for (int64_t row = 0; row < integers.size(); row += length) {
    for (int64_t first = 0; first < length; first += per_byte) {
      int byte = 0;
      for (int64_t i = 0; i < std::min(per_byte, length - first); ++i) {
        byte |= ((integers.get<uint8_t>(row + first + i) + offset) & ((1 << bits) - 1)) << (i * bits);
      }
      *to++ = static_cast<uint8_t>(byte);
    }
  }
  return packed;
}

Value unpack_codes(Value packed, int64_t bits, const Dim& count) {
  if (const int64_t per_byte = codes_per_byte(bits); per_byte > 1) {
    const Value shifts = cast(iota(packed.builder(), per_byte) * static_cast<double>(bits), DType::U8);
    const Value shifted = elementwise(loop::Operation::ShiftRight, {unsqueeze(packed, {-1}), shifts});
    packed = merge_trailing_axes(shifted & scalar_like(packed, (1 << bits) - 1), -2);
  }
  return slice_axis(packed, -1, 0, count);
}

void add_packed_matmul_ops(OpTable& table) { add_ops<PackedMatMul>(table); }

}  // namespace ferrule::ops
