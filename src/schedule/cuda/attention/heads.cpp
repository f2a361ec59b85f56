#include "schedule/cuda/attention/heads.h"

#include <algorithm>
#include <bit>

#include "graph/match.h"
#include "loop/maths/elementary.h"
#include "schedule/cuda/generators.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using ops::FusedAttention;

/// So many features of keys and values fit twice in shared memory, and once in the registers that fetch them.
constexpr int64_t turn_features = 4096;
constexpr int64_t most_turn_keys = 32;
/// Each turn adds to the sums once, so after this many they may be 6e-5 off.
constexpr int64_t most_part_turns = 1024;

int64_t padded_width(const Operand& operand) {
  constexpr int64_t one_read = Lanes::most * loop::group_members;
  return (*operand.dim(3).integer() + one_read - 1) / one_read * one_read;
}

/// Where the rows alone would leave the GPU idle, as in decoding, several blocks take a part of their keys each. A turn
/// takes longer than the launch that joins the parts.
Dim parts_of_keys(const AttentionHeads& heads, const Target& target) {
  const Dim to_fill_gpu = loop::floor_div(int64_t{2} * target.multiprocessors, loop::max(product(heads.grid()), 1));
  const Dim turns = loop::floor_div(heads.keys.dim(2), heads.turn_keys);
  return loop::simplify(loop::max(loop::min(to_fill_gpu, turns), loop::floor_div(turns, most_part_turns) + 1));
}

/// Weighs the parts against each other by their largest scores.
void join_parts(KernelWriter& kernel, const FusedAttention& op, const Dim& parts, const PartialAttention& partial) {
  loop::Builder& code = kernel.code;
  spread(code, kernel.result.shape, [&](const Index& at) {
    const auto over_parts = [&](loop::Operation combine, FunctionRef<Expr(const Index& row)> term) {
      const auto of_part = [&](const Expr& part) { return term({part, at[0], at[1], at[2]}); };
      return code.let("joined", reduce(code, combine, Lanes(), parts, of_part)[0]);
    };
    const Expr largest = over_parts(loop::Operation::Max, [&](const Index& row) { return partial.largest(row); });
    const auto weight = [&](const Index& row) {
      return loop::float32::exp_of_non_positive(partial.largest(row) - largest);
    };
    const Expr total =
        over_parts(loop::Operation::Add, [&](const Index& row) { return weight(row) * partial.total(row); });
    const Expr sum = over_parts(loop::Operation::Add, [&](const Index& row) {
      return weight(row) * partial.sums({row[0], row[1], row[2], row[3], at[3]});
    });
    store_result(kernel, Lanes(), at, std::array{op.normalised(sum, total)});
  });
}

}  // namespace

AttentionHeads::AttentionHeads(KernelWriter& kernel)
    : Inputs(kernel.stage.root().op.as<FusedAttention>()->named<Operand>(kernel.operands(kernel.stage.root()))),
      op(*kernel.stage.root().op.as<FusedAttention>()),
      arithmetic(op.allows_tf32 ? Arithmetic::Tf32 : Arithmetic::SplitTf32),
      group(*queries.dim(1).integer() / *keys.dim(1).integer()),
      rows(loop::simplify(queries.dim(2) * group)),
      key_width(padded_width(keys)),
      value_width(padded_width(values)),
      turn_keys(
          std::min<int64_t>(std::bit_floor<uint64_t>(turn_features / (key_width + value_width)), most_turn_keys)) {}

Shape AttentionHeads::grid() const {
  return simplified({queries.dim(0), keys.dim(1), loop::ceil_div(rows, block_rows)});
}

bool write_attention(KernelWriter& kernel) {
  const Node& root = kernel.stage.root();
  if (!is_any<FusedAttention>(root) || !has_tf32(kernel.target)) return false;
  if (!FusedAttention::fits_gpu(root.inputs[1].type(), root.inputs[2].type())) return false;
  const AttentionHeads heads(kernel);
  const Dim parts = parts_of_keys(heads, kernel.target);
  const Shape& shape = kernel.result.shape;
  const Dim kept = loop::select(parts > 1, parts, 0);
  const TensorType of_rows{DType::F32, {kept, shape[0], shape[1], shape[2]}};
  const PartialAttention partial{kernel.temporary({DType::F32, {kept, shape[0], shape[1], shape[2], shape[3]}}),
                                 kernel.temporary(of_rows), kernel.temporary(of_rows)};
  const Dim count = kernel.code.let("parts", parts);
  write_attention_tiles(kernel, heads, count, partial);
  kernel.code.when(loop::simplify(count > 1), [&] { join_parts(kernel, heads.op, count, partial); });
  return true;
}

}  // namespace ferrule::cuda
