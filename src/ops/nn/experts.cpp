// The tokens are sorted by expert into blocks of equal room, and a loop runs one block on each trip. Only an expert's
// last block has room to spare, and that room is never computed.

#include "ops/nn/experts.h"

#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

/// Twice an expert's fair share, so that most read their weights once, while all the blocks together stay within a few
/// times the size of the result.
Dim room_in_block(const Dim& tokens, const Dim& choices, int64_t experts) {
  constexpr int64_t least_room = 8;
  const Dim room = loop::max(2 * loop::ceil_div(tokens * choices, experts), least_room);
  return loop::simplify(loop::max(loop::min(room, tokens), 1));
}

Dim size_in(Value number, int64_t most) { return read_sizes(number, {0, most}).front(); }

}  // namespace

Value through_experts(Value tokens, Value chosen, int64_t count, Expert expert) {
  GraphBuilder& graph = tokens.builder();
  const Dim room = room_in_block(chosen.dim(0), chosen.dim(1), count);
  const Value block_rows = size_value(graph, room);

  const Value is_chosen = cast(equal(unsqueeze(chosen, {2}), iota(graph, count)), DType::I64);
  const Value takes_token = squeeze(reduce_sum(is_chosen, {1}), {1});
  const Value loads = squeeze(reduce_sum(takes_token, {0}), {0});
  const Value blocks = (loads + block_rows - 1) / block_rows;
  const Value end_blocks = scan(loop::Operation::Add, blocks, 0);
  const Value first_slots = (end_blocks - blocks) * block_rows;
  const Value slots = gather_elements(first_slots + scan(loop::Operation::Add, takes_token, 0) - 1, chosen, 1);

  const Dim block_count = size_in(entry(end_blocks, 0, count - 1), loop::max_size);
  const auto flat = [](Value x) { return merge_trailing_axes(x, 0); };
  const Value token_numbers = broadcast(unsqueeze(iota(graph, chosen.dim(0)), {1}), chosen.shape());
  const Value token_in_slot =
      scatter(broadcast(scalar_like(slots, 0), {block_count * room}), flat(slots), flat(token_numbers), 0);

  const Value block_numbers = iota(graph, block_count);
  const Value owners = squeeze(reduce_sum(cast(end_blocks <= unsqueeze(block_numbers, {1}), DType::I64), {1}), {1});
  const Value fills = min(gather(first_slots + loads, owners, 0) - block_numbers * block_rows, block_rows);

  const Value results = repeat(graph, block_count, {}, [&](const Dim& block, const Values& /*carried*/) {
    const Dim fill = size_in(entry(fills, 0, block), loop::max_size);
    const Value rows = gather(tokens, slice_axis(token_in_slot, 0, block * room, fill), 0);
    const Value y = expert(rows, size_in(entry(owners, 0, block), count - 1));
    return Values{pad(y, {0, 0}, {room - fill, 0}, scalar_like(y, 0))};
  })[0];
  return gather(reshape(results, {block_count * room, results.dim(2)}), slots, 0);
}

}  // namespace ferrule::ops
