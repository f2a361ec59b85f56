#include "passes/integer/codes.h"

#include <algorithm>
#include <cmath>

#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/nn/pool.h"
#include "ops/sources.h"

namespace ferrule::passes {
namespace {

using namespace ops;

Scalar sign_bit(DType dtype) { return Scalar::from_bits(dtype, 0x80); }

/// What `with_sign_of` made `value` from, if it did.
Value before_change_of_sign(Value value) {
  const auto toggled = match<Elementwise>(match<Bitcast>(value)[0]);
  if (!toggled || toggled->function != loop::Operation::Xor || !is_byte(value.dtype())) return {};
  const Value mask = toggled[1];
  const bool is_sign =
      is_byte(mask.dtype()) && mask.rank() == 0 && mask.constant() && mask.constant().at(0) == sign_bit(mask.dtype());
  return is_sign && mask.dtype() != value.dtype() ? toggled[0] : Value();
}

bool are_equal(Value a, Value b) { return a == b || (a.constant() && b.constant() && a.constant() == b.constant()); }

bool only_moves(const Node& node) {
  const Op& op = node.op;
  return op.as<Identity>() || op.as<Reshape>() || op.as<Transpose>() || op.as<Slice>() || op.as<Broadcast>() ||
         op.as<Gather>();
}

Value with_first_input(const Node& node, Value x) {
  Values inputs = node.inputs;
  inputs[0] = x;
  return x.builder().add(node.op, inputs).front();
}

Value move_before_dequantize(const Node& node) {
  const auto wide = match<Dequantize>(node.inputs[0]);
  if (!wide || wide->block_size != 0 || !is_byte(wide[0].dtype())) return {};
  Dequantize settings = *wide.op;
  Value moved;
  if (const auto* turn = node.op.as<Transpose>(); turn != nullptr && wide[0].rank() > 0) {
    settings.axis = inverse_permutation(turn->permutation)[normalise_axis(settings.axis, wide[0].rank())];
    moved = with_first_input(node, wide[0]);
  } else if (!match_dequantized_bytes(node.inputs[0])) {
    return {};
  } else if (only_moves(node) || (node.op.as<MaxPool>() && is_positive_constant(wide[1]))) {
    moved = with_first_input(node, wide[0]);
  } else if (const auto* border = node.op.as<Pad>(); border != nullptr && is_zero_constant(node.inputs[1])) {
    moved = pad(wide[0], border->before, border->after, wide[2]);
  }
  return moved ? dequantize(moved, wide[1], wide[2], settings) : Value();
}

Value move_before_change_of_sign(const Node& node) {
  const Value before = before_change_of_sign(node.inputs[0]);
  const bool takes_only_bytes = node.op.as<Concat>() || node.op.as<Pad>();
  if (!before || !(only_moves(node) || node.op.as<MaxPool>() || takes_only_bytes)) return {};
  Values inputs = node.inputs;
  for (size_t i = 0; i < (takes_only_bytes ? inputs.size() : 1); ++i)
    inputs[i] = with_sign_of(before.dtype(), inputs[i]);
  return with_sign_of(node.output().dtype(), before.builder().add(node.op, inputs).front());
}

/// The slice, if it takes whole neighbouring entries of the first axis, as of a recurrent layer's directions.
Tensor entries_of(const Tensor& x, const Slice& cut) {
  const std::vector<int64_t> shape = *fixed_sizes(simplified(cut.sizes));
  const bool is_dense = std::ranges::all_of(cut.steps, [](const Dim& step) { return step.is(1); });
  if (x.size() == 0 || shape.empty() || !is_dense || !std::equal(shape.begin() + 1, shape.end(), x.shape().begin() + 1))
    return {};
  const std::optional<int64_t> first = cut.starts.front().integer();
  if (!first) return {};
  return {x.dtype(), shape, x.data() + *first * (x.bytes() / x.shape().front()), x.owner()};
}

Tensor quantized(const Tensor& x, const Tensor& scales, const Tensor& zero_points, int64_t axis) {
  const Tensor codes = Tensor::allocate(zero_points.dtype(), x.shape());
  const auto lowest = static_cast<float>(lowest_integer(codes.dtype()));
  const int64_t run = std::max(scales.size(), zero_points.size()) == 1 ? x.size() : strides_of(x.shape())[axis];
  for (int64_t start = 0; start < x.size(); start += run) {
    const auto scale = scales.get<float>(start / run % scales.size());
    const auto zero = static_cast<float>(zero_points.at(start / run % zero_points.size()).integer());
    for (int64_t i = start; i < start + run; ++i) {
      const float code = std::clamp(std::nearbyint(x.get<float>(i) / scale) + zero, lowest, lowest + UINT8_MAX);
      codes.mutable_data<uint8_t>()[i] = std::isnan(code) ? 0 : static_cast<uint8_t>(static_cast<int>(code));
    }
  }
  return codes;
}

}  // namespace

Value with_sign_of(DType dtype, Value bytes) {
  if (bytes.dtype() == dtype) return bytes;
  if (const Value before = before_change_of_sign(bytes)) return before;
  const Value mask = constant(bytes.builder(), Tensor::filled({}, sign_bit(bytes.dtype())));
  return bitcast(elementwise(loop::Operation::Xor, {bytes, mask}), dtype);
}

Match<Dequantize> match_dequantized_bytes(Value value) {
  const auto wide = match<Dequantize>(value);
  return wide && is_byte(wide[0].dtype()) && wide[1].rank() == 0 && wide[2].rank() == 0 ? wide : Match<Dequantize>{};
}

Tensor known_elements(Value value) {
  if (value.constant() || !fixed_sizes(value.shape())) return value.constant();
  const auto turned = match<Transpose>(value);
  const auto narrowed = match<Quantize>(value);
  const auto cut = match<Slice>(value);
  if (!turned && !narrowed && !cut && !match<Reshape>(value)) return {};
  const Tensor x = known_elements(value.producer()->inputs[0]);
  if (!x) return {};
  if (turned) return x.transposed(turned->permutation);
  if (cut) return entries_of(x, *cut.op);
  if (!narrowed) return x.reshaped(*fixed_sizes(value.shape()));

  const Tensor& scales = narrowed[1].constant();
  const Tensor& zero_points = narrowed[2].constant();
  const bool is_plain = narrowed->block_size == 0 && is_byte(value.dtype()) && x.dtype() == DType::F32;
  if (!is_plain || !scales || scales.dtype() != DType::F32 || !zero_points) return {};
  return quantized(x, scales, zero_points, normalise_axis(narrowed->axis, std::max<int64_t>(value.rank(), 1)));
}

bool is_positive_constant(Value scalar) {
  const Tensor& known = scalar.constant();
  return known && known.size() == 1 && known.at(0).real() > 0 && std::isnormal(static_cast<float>(known.at(0).real()));
}

bool is_zero_constant(Value value) {
  const Tensor& known = value.constant();
  return known &&
         std::all_of(known.data(), known.data() + known.bytes(), [](std::byte bits) { return bits == std::byte{0}; });
}

Value move_bytes(Value y) {
  const Node& node = *y.producer();
  if (node.inputs.empty()) return {};
  const Value moved = move_before_dequantize(node);
  return moved ? moved : move_before_change_of_sign(node);
}

Value dequantize_unchanged_bytes(Value y) {
  const auto wide = match_dequantized_bytes(y);
  const Value before = wide ? before_change_of_sign(wide[0]) : Value();
  return before ? dequantize(before, wide[1], with_sign_of(before.dtype(), wide[2]), *wide.op) : Value();
}

Value quantize_early(Value y) {
  const auto narrow = match<Quantize>(y);
  if (!narrow || !is_byte(y.dtype()) || !is_positive_constant(narrow[1]) || narrow[2].rank() != 0) return {};
  if (const auto wide = match_dequantized_bytes(narrow[0]); wide && wide->to == DType::F32) {
    const bool cancels = are_equal(wide[1], narrow[1]) && are_equal(with_sign_of(y.dtype(), wide[2]), narrow[2]);
    return cancels ? with_sign_of(y.dtype(), wide[0]) : Value();
  }
  const auto whole = match<Concat>(narrow[0]);
  const auto is_dequantized = [](Value part) { return made_by<Dequantize>(part) != nullptr; };
  if (!whole || !can_absorb(narrow[0]) || std::ranges::none_of(whole.node->inputs, is_dequantized)) return {};
  Values parts;
  for (const Value part : whole.node->inputs) parts.push_back(quantize(part, narrow[1], narrow[2], *narrow.op));
  y.builder().absorb_origin(*whole.node);
  return concat(parts, whole->axis);
}

}  // namespace ferrule::passes
