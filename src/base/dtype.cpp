#include "base/dtype.h"

#include <array>
#include <limits>

namespace ferrule {
namespace {

struct Facts {
  std::string_view name;
  std::string_view long_name;
  int bits;
};

// In the order of the enumeration.
constexpr auto facts = std::to_array<Facts>({
    {"bool", "bool", 1},
    {"i2", "int2", 2},
    {"i4", "int4", 4},
    {"i8", "int8", 8},
    {"i16", "int16", 16},
    {"i32", "int32", 32},
    {"i64", "int64", 64},
    {"u2", "uint2", 2},
    {"u4", "uint4", 4},
    {"u8", "uint8", 8},
    {"u16", "uint16", 16},
    {"u32", "uint32", 32},
    {"u64", "uint64", 64},
    {"f4e2m1", "float4_e2m1fn", 4},
    {"f6e2m3", "float6_e2m3fn", 6},
    {"f6e3m2", "float6_e3m2fn", 6},
    {"f8e4m3fn", "float8_e4m3fn", 8},
    {"f8e4m3fnuz", "float8_e4m3fnuz", 8},
    {"f8e5m2", "float8_e5m2", 8},
    {"f8e5m2fnuz", "float8_e5m2fnuz", 8},
    {"f8e8m0", "float8_e8m0fnu", 8},
    {"f16", "float16", 16},
    {"bf16", "bfloat16", 16},
    {"f32", "float32", 32},
    {"f64", "float64", 64},
    {"str", "string", 64},
    {"handle", "handle", 64},
});
static_assert(facts.size() == static_cast<size_t>(DType::Handle) + 1);

const Facts& facts_of(DType dtype) { return facts[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
std::string_view long_name_of(DType dtype) { return facts_of(dtype).long_name; }
int bits_of(DType dtype) { return facts_of(dtype).bits; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < facts.size(); ++i) {
    if (facts[i].name == name || facts[i].long_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t lowest_integer(DType dtype) { return is_signed(dtype) ? -highest_integer(dtype) - 1 : 0; }

bool holds_all_of(DType wide, DType narrow) {
  return wide == narrow || (is_integer(wide) && is_integer(narrow) && lowest_integer(wide) <= lowest_integer(narrow) &&
                            highest_integer(narrow) <= highest_integer(wide));
}

int64_t highest_integer(DType dtype) {
  const int value_bits = bits_of(dtype) - (is_signed(dtype) ? 1 : 0);
  return value_bits >= 63 ? std::numeric_limits<int64_t>::max() : (int64_t{1} << value_bits) - 1;
}

}  // namespace ferrule
