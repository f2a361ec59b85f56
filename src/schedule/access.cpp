#include "schedule/access.h"

#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/packed_matmul.h"
#include "ops/reduction.h"
#include "ops/sources.h"
#include "ops/window.h"

namespace ferrule {
namespace {

/// The letters of a float32 matmul whose result has its last axis from the second operand alone.
std::optional<ops::Subscripts> as_matrix_product(const Node& node) {
  const auto* matmul = node.op.as<ops::MatMul>();
  if (matmul == nullptr || node.output().dtype() != DType::F32 || node.output().rank() == 0) return std::nullopt;
  ops::Subscripts letters = ops::Subscripts::parse(matmul->equation);
  const bool is_product = !ops::has_letter(letters.lhs, letters.result.back()) && !letters.contracted().empty();
  return is_product && !node.output().dim(-1).is(1) ? std::optional(std::move(letters)) : std::nullopt;
}

/// A matmul copies the operand that holds its columns into panels, and may as well compute it then.
bool is_packed_at_run_time(Value input, const Node& reader) {
  return as_matrix_product(reader) && input == reader.inputs[1] && input != reader.inputs[0];
}

/// Whether a cast is from one of the narrow types that products take as they are, or widen as they pack.
bool widens_factors(const Node& cast) {
  const DType from = cast.inputs[0].dtype();
  return (is_integer(from) || from == DType::F16 || from == DType::BF16) && bits_of(from) <= 16 &&
         bits_of(cast.output().dtype()) == 32;
}

bool has_one_per_row(const Shape& shape, Shape of) {
  if (of.empty()) return false;
  of.back() = int64_t{1};
  return same(shape, of);
}

}  // namespace

Access access_to(Value input, const Node& reader, Access access) {
  if (access == Access::Repeated) return access;
  if (is_packed_at_run_time(input, reader)) return Access::Once;
  const Shape& shape = reader.output().shape();
  if (is_lanewise(reader) || is_any<ops::Broadcast>(reader)) {
    if (same(input.shape(), shape)) return access;
    return access == Access::Aligned && has_one_per_row(input.shape(), shape) ? Access::PerRow : Access::Repeated;
  }
  const bool reads_each_once = is_any<ops::Reshape, ops::Transpose, ops::Slice, ops::Concat, ops::Reduce>(reader) ||
                               (is_any<ops::Pad>(reader) && input == reader.inputs[0]);
  return reads_each_once && access != Access::PerRow ? Access::Once : Access::Repeated;
}

bool is_lanewise(const Node& node) { return is_any<ops::Elementwise, ops::Cast, ops::Bitcast, ops::Identity>(node); }
bool is_reduction(const Node& node) {
  return is_any<ops::Reduce, ops::ReduceWindow, ops::MatMul, ops::PackedMatMul, ops::Convolve>(node);
}

bool reduces_last_axis(const Node& node) {
  const auto* reduce = node.op.as<ops::Reduce>();
  return reduce != nullptr && reduce->axes == Axes{node.output().rank() - 1};
}

bool is_free(const Node& node) {
  if (is_any<ops::Reshape>(node)) return ops::split_axes(node.inputs[0].shape(), node.output().shape()).has_value();
  // Weights and factors stored in a narrow type are widened where they are read or packed.
  if (is_any<ops::Cast>(node)) return node.inputs[0].constant() || widens_factors(node);
  return is_any<ops::Identity, ops::Transpose, ops::Slice, ops::Broadcast, ops::Iota, ops::Sizes>(node);
}

bool reads_across_rows(const Node& node) {
  const auto* transpose = node.op.as<ops::Transpose>();
  return transpose != nullptr && node.output().rank() > 0 && transpose->permutation.back() != node.output().rank() - 1;
}

bool is_attention(const Node& first, Value weights, const Node& second) {
  const std::optional<ops::Subscripts> letters = as_matrix_product(second);
  if (!letters || !as_matrix_product(first) || second.inputs[0] != weights || weights.uses() != 1) return false;
  // A product with constant weights is a layer, which is better off with all its rows at once.
  const auto is_layer = [](const Node& node) {
    const Value right = node.inputs[1];
    return node.inputs.size() > 2 || (made_by<ops::Cast>(right) ? right.producer()->inputs[0] : right).constant();
  };
  return !is_layer(first) && !is_layer(second) && letters->contracted() == std::string{letters->lhs.back()} &&
         letters->result.size() == letters->lhs.size();
}

}  // namespace ferrule
