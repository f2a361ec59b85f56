#include <cmath>

#include "base/float_format.h"
#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/strings.h"
#include "ops/quantization.h"

namespace ferrule::onnx {
namespace {

using ops::cast;
using ops::select;

/// Rounds to a power of two by carrying out of a double's mantissa.
Value to_exponent_only(const NodeContext& node, Value x) {
  const FloatFormat source = format_of(DType::F64);
  const FloatFormat target = format_of(DType::F8E8M0);
  const double unit = std::ldexp(1, source.mantissa_bits);
  const std::string mode = node.choice("round_mode", {"up", "down", "nearest"});
  const double carry = mode == "up" ? unit - 1 : mode == "nearest" ? unit / 2 : 0;

  const Value magnitude = ops::abs(cast(x, DType::F64));
  const Value in_range = ops::clamp(magnitude, target.decode(0), target.largest());
  const Value exponent = (ops::bitcast(in_range, DType::U64) + carry) / unit - (source.bias - target.bias);
  const Value has_no_code = node.flag("saturate", true) ? is_nan(magnitude) : ops::not_equal(magnitude, in_range);
  const Value code = select(has_no_code, static_cast<double>(target.nan_bits()), exponent);
  return ops::bitcast(cast(code, DType::U8), DType::F8E8M0);
}

Value to_float8(const NodeContext& node, Value x, DType to) {
  if (to == DType::F8E8M0) return to_exponent_only(node, x);
  if (!node.flag("saturate", true)) return cast(x, to);
  // Until opset 24, infinity did not saturate in the types with an unsigned zero.
  const bool has_unsigned_zero = format_of(to).specials == FloatFormat::Specials::UnsignedZero;
  if (node.opset() < 24 && has_unsigned_zero && is_float(x.dtype())) x = select(is_infinite(x), NAN, ops::widened(x));
  return ops::saturating_cast(x, to);
}

/// The specification leaves the result open for a float out of range. ONNX's reference implementation gives 0.
Value to_small_integer(Value x, DType to) {
  const Value whole = cast(x, DType::I32);
  const Value fits = ops::equal(cast(cast(whole, to), DType::I32), whole);
  return cast(select(fits, whole, 0), to);
}

Value convert_to(const NodeContext& node, DType to) {
  const Value x = node.input(0);
  if (x.dtype() == DType::String || to == DType::String) return cast_strings(x, to);
  if (is_float(to) && bits_of(to) == 8 && x.dtype() != to) return to_float8(node, x, to);
  if (is_integer(to) && bits_of(to) < 8 && is_float(x.dtype())) return to_small_integer(x, to);
  return cast(x, to);
}

Value convert_cast(const NodeContext& node) { return convert_to(node, node.dtype("to")); }
Value convert_cast_like(const NodeContext& node) { return convert_to(node, node.input(1).dtype()); }

/// To ONNX a bool is a byte.
Value convert_bit_cast(const NodeContext& node) {
  const Value x = node.input(0);
  const Value bits = x.dtype() == DType::Bool ? cast(x, DType::U8) : x;
  const DType to = node.dtype("to");
  return cast(ops::bitcast(bits, to == DType::Bool ? DType::U8 : to), to);
}

}  // namespace

void add_cast_converters(ConverterTable& table) {
  table.add("BitCast", 26, convert_bit_cast);
  table.add("Cast", 6, convert_cast);
  table.add("CastLike", 15, convert_cast_like);
}

}  // namespace ferrule::onnx
