#pragma once

#include "graph/match.h"
#include "ops/quantization.h"

/// Keeping quantised tensors as bytes for as long as possible, and as bytes of the sign that the target multiplies.
namespace ferrule::passes {

constexpr bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

/// Bytes as the other type of byte, moved by 128, unless they are of `dtype` already. Doing it twice leaves no trace.
Value with_sign_of(DType dtype, Value bytes);

/// The node that makes `value`, if it dequantises bytes with one scale and one zero point.
Match<ops::Dequantize> match_dequantized_bytes(Value value);

/// The elements of a constant, also if it is moved about or quantised first. A false tensor otherwise.
Tensor known_elements(Value value);

bool is_positive_constant(Value scalar);
bool is_zero_constant(Value value);

// Rules, as ValueRule has them.

/// move(dequantize(q)) = dequantize(move(q)), for a node that only moves or picks elements. Likewise a change of sign.
Value move_bytes(Value y);
/// dequantize(q, z) = dequantize(q + 128, z + 128), where that undoes a change of sign.
Value dequantize_unchanged_bytes(Value y);
/// quantize(dequantize(q)) = q with equal parameters, and a concatenation of dequantised parts is quantised in parts.
Value quantize_early(Value y);

}  // namespace ferrule::passes
