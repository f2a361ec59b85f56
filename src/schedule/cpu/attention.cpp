// A matmul, work along the rows of its result, and a second matmul over those rows: attention, whatever its scale,
// mask and softmax look like. A thread packs one head's keys and values, and takes a few queries at a time through all
// three stages, so the matrix of scores is never stored.

#include "loop/simplify.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/matrices.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;

// The usual tile heights divide it, and at a few thousand keys its scores still fit in the second-level cache.
constexpr int64_t queries_per_block = 24;
// Enough to pay for packing.
constexpr int64_t blocks_per_task = 16;

std::string letters_at(const Axes& axes, const std::string& letters) {
  std::string picked;
  for (const int64_t axis : axes) picked += letters[axis];
  return picked;
}

class AttentionWriter {
 public:
  explicit AttentionWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        scores_(kernel.group.scores->output()),
        first_(*kernel.group.scores),
        second_(*kernel.group.anchor),
        queries_(kernel, first_),
        key_tile_(TileShape::best_for(kernel.target, queries_per_block, first_.depth(), scores_.dim(-1))),
        value_tile_(TileShape::best_for(kernel.target, queries_per_block, second_.depth(), kernel.result.dim(-1))),
        keys_(kernel, first_.right, first_.roles_of_right(), key_tile_),
        values_(kernel, second_.right, second_.roles_of_right(), value_tile_),
        // The extra cache line keeps the rows of a tile out of each other's cache sets.
        row_stride_(loop::simplify(keys_.padded_columns() + 16)) {
    for (int64_t axis = 0; axis + 1 < scores_.rank(); ++axis) {
      const bool is_head = ops::has_letter(first_.batch, first_.letters.result[axis]) ||
                           ops::has_letter(second_.batch, second_.letters.lhs[axis]);
      (is_head ? head_axes_ : query_axes_).push_back(axis);
    }
  }

  void write() {
    const Dim queries = product(sizes_of(scores_.shape(), query_axes_));
    const Expr blocks = code_.let("blocks", loop::simplify(loop::ceil_div(queries, queries_per_block)));
    const Expr parts = code_.let("parts", loop::ceil_div(blocks, blocks_per_task));
    const Expr part_blocks = code_.let("part_blocks", loop::ceil_div(blocks, loop::max(parts, 1)));
    Shape tasks = sizes_of(scores_.shape(), head_axes_);
    tasks.push_back(parts);

    const int64_t packed = loop::estimate(keys_.size() + values_.size());
    spread(kernel_, tasks, packed * (1 + loop::estimate(queries) / kernel_.lanes()), [&](const Index& task) {
      head_.assign(task.begin(), task.end() - 1);
      prepare_head();
      const Expr first_block = task.back() * part_blocks;
      code_.range("block", first_block, loop::min(first_block + part_blocks, blocks), 1, [&](const Expr& block) {
        const Expr first = code_.let("first_query", block * queries_per_block);
        const Expr count = code_.let("queries", loop::min(queries - first, queries_per_block));
        write_scores(first, count);
        code_.repeat("query", count, [&](const Expr& query) { weigh(first + query, row_of_scores(query)); });
        write_results(first, count);
      });
    });
  }

 private:
  Letters head_in(const std::string& letters) const { return {letters_at(head_axes_, letters), head_}; }
  Buffer row_of_scores(const Expr& query) {
    return {code_.let("scores", block_.advanced(query * row_stride_).pointer)};
  }

  void prepare_head() {
    const Dim block_size = queries_per_block * row_stride_;
    const Buffer memory =
        kernel_.scratch(DType::F32, keys_.size() + values_.size() + block_size + room_for_row(kernel_, second_.left));
    key_panels_ = keys_.all_panels(first_.batch_of_right(head_in(first_.letters.result)), memory);
    value_panels_ =
        values_.all_panels(second_.batch_of_right(head_in(second_.letters.lhs)), memory.advanced(keys_.size()));
    block_ = {code_.let("block", memory.advanced(keys_.size() + values_.size()).pointer)};
    room_ = block_.advanced(block_size);
  }

  Product product_with(const Panels& panels, const Buffer& packed, const TileShape& tile, const Expr& rows) {
    const auto panel = [this, &panels, packed, tile](const Index&, const Expr& number) -> Buffer {
      return {code_.let("panel", packed.advanced(number * panels.depth() * tile.columns()).pointer)};
    };
    return {.rows = rows, .columns = panels.columns(), .depth = panels.depth(), .tile = tile, .panel = panel};
  }

  void write_scores(const Expr& first, const Expr& count) {
    Product product = product_with(keys_, key_panels_, key_tile_, count);
    product.columns = keys_.padded_columns();  // The padding is computed too, which spares the masks.
    product.locate = [&](const Index&, std::span<const Expr> rows) {
      std::vector<Expr> queries;
      for (const Expr& row : rows) queries.push_back(first + row);
      return queries_.locate(head_in(first_.letters.result), letters_at(query_axes_, first_.letters.result), queries);
    };
    product.store = [&](const Index&, const Expr& row, const Lanes& columns, const Expr& sum) {
      code_.store(block_, columns.positions(row * row_stride_), sum);
    };
    write_product(kernel_, product);
  }

  /// Turns one query's scores into weights, in place.
  void weigh(const Expr& query, const Buffer& scores) {
    Index row(scores_.rank() - 1);
    const Index position = unflatten(query, sizes_of(scores_.shape(), query_axes_));
    for (size_t i = 0; i < head_axes_.size(); ++i) row[head_axes_[i]] = head_[i];
    for (size_t i = 0; i < query_axes_.size(); ++i) row[query_axes_[i]] = code_.let("position", position[i]);
    const auto in_block = [scores](const Index& at) { return scores[at.back()]; };
    kernel_.define(scores_, in_block);
    write_row(kernel_, second_.left, row, room_,
              [&](const Lanes& lanes, const Expr& weights) { code_.store(scores, lanes.positions(), weights); });
    kernel_.define(second_.left, in_block);
  }

  void write_results(const Expr& first, const Expr& count) {
    const Epilogue epilogue(kernel_);
    const auto axes_in_result = [&](const Axes& axes) {
      return axes_of(letters_at(axes, second_.letters.lhs), second_.letters.result);
    };
    Product product = product_with(values_, value_panels_, value_tile_, count);
    product.locate = [&](const Index&, std::span<const Expr> rows) -> Product::Walk {
      std::vector<Buffer> starts;
      for (const Expr& row : rows) starts.push_back(row_of_scores(row));
      return [this, starts](RegisterTile& tile) { tile.accumulate(starts, 1, 0, scores_.dim(-1)); };
    };
    product.store = [&](const Index&, const Expr& row, const Lanes& columns, const Expr& sum) {
      const loop::Substitution values =
          epilogue.bind(axes_in_result(head_axes_), head_) + epilogue.bind(axes_in_result(query_axes_), first + row);
      epilogue.store({values, epilogue.at().back(), columns}, sum);
    };
    product.store_cycles = epilogue.cycles();
    write_product(kernel_, product);
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Value scores_;
  const Matrices first_;
  const Matrices second_;
  const LeftOperand queries_;
  const TileShape key_tile_;
  const TileShape value_tile_;
  const Panels keys_;
  const Panels values_;
  const Dim row_stride_;
  // The leading axes of the scores: those that keys or values have too, and the rest.
  Axes head_axes_;
  Axes query_axes_;

  // Of the task being written.
  Index head_;
  Buffer key_panels_;
  Buffer value_panels_;
  Buffer block_;
  Buffer room_;
};

}  // namespace

const Generator attention_generator{
    "attention", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Attention; },
    [](KernelWriter& kernel) { AttentionWriter(kernel).write(); }};

}  // namespace ferrule::cpu
