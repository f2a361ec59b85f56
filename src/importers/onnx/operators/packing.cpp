// Small codes packed into words. A group of codes is a number in some radix, and the words hold the groups' bits.
#include <bit>

#include "importers/onnx/operators/building_blocks.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

/// Numbers of `count` digits, the least significant first.
struct Digits {
  int64_t radix = 2;
  int64_t count = 1;

  Value place_values(GraphBuilder& graph) const {
    std::vector<int64_t> powers{1};
    while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
    return ops::constant(graph, Tensor::of_integers(powers));
  }
};

/// Along the last axis, which is filled up with zeros.
Value join(Value digits, Digits number) {
  const Dim count = loop::ceil_div(digits.dim(-1), number.count);
  Shape after(digits.rank(), 0);
  after.back() = count * number.count - digits.dim(-1);
  digits = ops::pad(digits, Shape(digits.rank(), 0), after, ops::scalar_like(digits, 0));
  const Value terms = ops::split_axis(digits, -1, {count, number.count}) * number.place_values(digits.builder());
  return ops::squeeze(ops::reduce_sum(terms, {-1}), {-1});
}

Value split(Value numbers, Digits number) {
  GraphBuilder& graph = numbers.builder();
  const Value shifted = floor_div(ops::unsqueeze(numbers, {-1}), number.place_values(graph));
  return ops::merge_trailing_axes(floor_mod(shifted, ops::size_value(graph, number.radix)), -2);
}

struct Group {
  Digits as_codes;
  Digits as_bits;
};

Group group_of(const NodeContext& node) {
  if (node.has("bits") == (node.has("radix") || node.has("group_size"))) {
    throw model_error("it needs either bits, or radix and group_size");
  }
  if (node.has("bits")) {
    const int64_t bits = node.integer("bits");
    if (bits < 1 || bits > 8) throw model_error("bits is {}, and must be from 1 to 8", bits);
    return {{int64_t{1} << bits, 1}, {2, bits}};
  }
  const Digits codes{node.integer("radix"), node.integer("group_size")};
  bool is_valid = codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1;
  int64_t range = 1;
  for (int64_t i = 0; is_valid && i < codes.count; ++i) is_valid = !__builtin_mul_overflow(range, codes.radix, &range);
  if (!is_valid) throw model_error("{} codes of radix {} do not make a group", codes.count, codes.radix);
  return {codes, {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(range - 1)))}};
}

Digits word_of(DType storage) {
  if (storage != DType::U8 && storage != DType::U32) {
    throw model_error("the words must be uint8 or uint32, not {}", long_name_of(storage));
  }
  return {2, bits_of(storage)};
}

Value convert_pack(const NodeContext& node) {
  const int64_t axis = node.integer("axis", -1);
  const DType storage = node.dtype("output_type", DType::U8);
  const Group group = group_of(node);
  const Value codes = ops::cast(ops::move_axis(node.input(0), axis, -1), DType::I64);
  const Value bits = split(join(codes, group.as_codes), group.as_bits);
  return ops::move_axis(ops::cast(join(bits, word_of(storage)), storage), -1, axis);
}

Value convert_unpack(const NodeContext& node) {
  const int64_t axis = node.integer("axis", -1);
  const Group group = group_of(node);
  const Value words = ops::move_axis(node.input(0), axis, -1);
  const Value bits = split(ops::cast(words, DType::I64), word_of(words.dtype()));
  const Value codes = split(join(bits, group.as_bits), group.as_codes);
  const Dim count = node.size(node.input(1), plain_sizes);
  return ops::move_axis(ops::cast(ops::slice_axis(codes, -1, 0, count), DType::U8), -1, axis);
}

}  // namespace

void add_packing_converters(ConverterTable& table) {
  table.add("Pack", 29, convert_pack);
  table.add("Unpack", 29, convert_unpack);
}

}  // namespace ferrule::onnx
