// Flash attention. A warp keeps 16 rows and their sums in registers, and the block brings it the keys and values a turn
// at a time. A warp's product leaves each score with the thread that needs it as a factor of the next.

#include <cmath>

#include "loop/maths/elementary.h"
#include "schedule/cuda/attention/heads.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using loop::float32::exp_of_non_positive;
using ops::FusedAttention;

// Eight threads read shared memory together, and these put their vectors in different banks. They read 16 features of
// two neighbouring keys, or 8 of four values that are two apart.
int64_t key_pitch(const AttentionHeads& heads) { return heads.key_width + (heads.key_width % 32 == 0 ? 16 : 0); }
int64_t value_pitch(const AttentionHeads& heads) { return heads.value_width + Lanes::most; }

/// Whether the queries of one sequence may see different keys.
bool spans_differ(const AttentionHeads& heads) {
  const Expr query = loop::index_variable("query", heads.queries.dim(2));
  const auto [begin, end] = FusedAttention::span_of(heads, int64_t{0}, query);
  return loop::depends_on(begin, query) || loop::depends_on(end, query);
}

class AttentionWriter {
 public:
  /// `tile` has the part, the place in the batch, the shared head, and the number of the tile of rows.
  AttentionWriter(KernelWriter& kernel, const AttentionHeads& heads, const Index& tile, const Expr& thread)
      : kernel_(kernel),
        code_(kernel.code),
        heads_(heads),
        thread_(thread),
        part_(tile[0]),
        in_batch_(tile[1]),
        place_(code_, thread),
        group_(code_, {loop::group_members}, thread, true),
        keys_(code_, heads, heads.keys, {tile[1], tile[2]}, heads.key_width, key_pitch(heads), thread),
        values_(code_, heads, heads.values, {tile[1], tile[2]}, heads.value_width, value_pitch(heads), thread),
        run_(heads.value_width % (Lanes::most * loop::warp_groups) == 0 ? Lanes::most : Lanes::most / 2),
        spans_differ_(spans_differ(heads)),
        queries_(heads.key_width / loop::group_members) {
    const Expr first_row = tile[3] * AttentionHeads::block_rows +
                           loop::floor_div(thread, loop::warp_size) * AttentionHeads::thread_rows * loop::warp_groups;
    for (int64_t i = 0; i < AttentionHeads::thread_rows; ++i)
      add_row(tile[2], first_row + i * loop::warp_groups + place_.group);
    for (int64_t first = 0; first < heads.value_width; first += run_ * loop::warp_groups) {
      sums_.push_back(new_sums(code_, DType::F32, AttentionHeads::thread_rows * 2 * run_));
    }
  }

  void attend_to_part(const Dim& parts) {
    const FusedAttention::KeySpan seen = span_of_block();
    const Expr all_turns = loop::ceil_div(loop::max(seen.end - seen.begin, 0), heads_.turn_keys);
    const Expr share = code_.let("share", loop::simplify(loop::ceil_div(all_turns, parts)));
    const Expr first = code_.let("first", loop::simplify(seen.begin + part_ * share * heads_.turn_keys));
    const Expr turns = code_.let("turns", loop::simplify(loop::min(share, all_turns - part_ * share)));
    const auto fetch = [&](const Expr& turn) {
      code_.when(turn < turns, [&] {
        for (const HeadSlab* slab : {&keys_, &values_}) slab->fetch(first + turn * heads_.turn_keys, seen.end);
      });
    };
    fetch(int64_t{0});
    code_.repeat("turn", turns, [&](const Expr& turn) {
      const Expr stage = code_.let("stage", turn % 2);
      const Expr first_key = code_.let("key", first + turn * heads_.turn_keys);
      for (const HeadSlab* slab : {&keys_, &values_}) slab->publish(stage);
      const std::vector<Expr> bias = load_bias(first_key);
      fetch(turn + 1);
      code_.barrier();
      const std::vector<Expr> scores = multiply_keys(stage);
      Factors weights(heads_.turn_keys / loop::group_members);
      for (size_t i = 0; i < rows_.size(); ++i) weigh(i, masked(i, scores, bias, first_key), weights);
      add_values(stage, weights);
    });
  }

  void store(const Expr& is_in_parts, const PartialAttention& partial) const {
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Row& row = rows_[i];
      const Expr total = group_.combine(loop::Operation::Add, {row.total})[0];
      const auto store_part = [&] {
        const Index at{part_, in_batch_, row.query, row.head};
        store_sums(i, partial.sums, at, [](const Expr& sum) { return sum; });
        code_.store(partial.largest.buffer(), partial.largest.offset(at), row.largest, place_.member == 0);
        code_.store(partial.total.buffer(), partial.total.offset(at), total, place_.member == 0);
      };
      const auto store_whole = [&] {
        const auto normalised = [&](const Expr& sum) { return heads_.op.normalised(sum, total); };
        store_sums(i, kernel_.result, {in_batch_, row.query, row.head}, normalised);
      };
      code_.when(row.is_inside, [&] { code_.when(is_in_parts, store_part, store_whole); });
    }
  }

 private:
  struct Row {
    Expr is_inside;  ///< Rows past the end repeat the last, and are dropped.
    Expr query;
    Expr head;
    FusedAttention::KeySpan span;
    Expr largest;
    Expr total;  ///< Of this member's weights.
  };

  void add_row(const Expr& shared_head, const Expr& number) {
    const Expr position = clamped_position(code_, "row", number, heads_.rows);
    const Expr query = as_position(code_, "query", loop::floor_div(position, heads_.group), heads_.queries.dim(2));
    const Expr head =
        as_position(code_, "head", shared_head * heads_.group + position % heads_.group, heads_.queries.dim(1));
    const auto [begin, end] = FusedAttention::span_of(heads_, in_batch_, query);
    const auto [largest, total] = FusedAttention::start_of_softmax(heads_, head);
    rows_.push_back({loop::simplify(number < heads_.rows),
                     query,
                     head,
                     {code_.let("begin", loop::simplify(begin)), code_.let("end", loop::simplify(end))},
                     code_.local("largest", largest),
                     code_.local("total", loop::select(part_ == 0 && place_.member == 0, total, 0.0))});
    for (size_t step = 0; step < queries_.size(); step += Lanes::most) {
      const Expr vector = place_.member + static_cast<int64_t>(step);
      const std::vector<Expr> features = load_features(code_, heads_.queries, {in_batch_, head, query}, vector, true);
      for (size_t i = 0; i < features.size(); ++i) {
        queries_[step + i].push_back(code_.let("query", features[i]));
      }
    }
  }

  /// The keys that any row of the block sees.
  FusedAttention::KeySpan span_of_block() const {
    if (!spans_differ_) return rows_[0].span;
    const Expr begin = loop::min(rows_[0].span.begin, rows_[1].span.begin);
    const Expr end = loop::max(rows_[0].span.end, rows_[1].span.end);
    const Team block(code_, {AttentionHeads::threads}, thread_, true);
    const std::vector<Expr> ends =
        block.combine(loop::Operation::Max, {loop::cast(DType::I32, -begin), loop::cast(DType::I32, end)});
    return {-loop::cast(DType::I64, ends[0]), loop::cast(DType::I64, ends[1])};
  }

  int64_t scores_per_row() const { return heads_.turn_keys / loop::group_members; }

  /// The key of a row's `i`th score, counted from this member's first in the turn.
  int64_t key_of(int64_t i) const {
    const auto [which, column] = std::div(i, scores_per_row() / 2);
    return column * loop::warp_groups + which;
  }

  /// By row and score. It is asked for early, so that the first product hides the wait.
  std::vector<Expr> load_bias(const Expr& first_key) const {
    std::vector<Expr> bias(heads_.bias ? rows_.size() * scores_per_row() : 0);
    for (int64_t i = 0; i < scores_per_row() && heads_.bias; ++i) {
      const Expr key =
          clamped_position(code_, "key", first_key + place_.summed_group(0) + key_of(i), heads_.keys.dim(2));
      for (int64_t row = 0; row < std::ssize(rows_); ++row) {
        const Expr element = (*heads_.bias)({in_batch_, rows_[row].head, rows_[row].query, key});
        bias[row * scores_per_row() + i] = code_.let("bias", Lanes().values(code_, element)[0]);
      }
    }
    return bias;
  }

  std::vector<Expr> multiply_keys(const Expr& stage) const {
    std::vector<Expr> scores = new_sums(code_, DType::F32, AttentionHeads::thread_rows * scores_per_row());
    Factors keys(queries_.size());
    for (int64_t step = 0; step < std::ssize(keys); step += Lanes::most) {
      for (int64_t key = 0; key < heads_.turn_keys; key += loop::warp_groups) {
        const auto features = keys_.read(stage, place_.group + key, (place_.member + step) * Lanes::most, Lanes::most);
        for (int64_t i = 0; i < Lanes::most; ++i) keys[step + i].push_back(features[i]);
      }
    }
    multiply_in_warp(code_, heads_.arithmetic, queries_, keys, scores);
    return scores;
  }

  /// A row's scores as the softmax takes them.
  std::vector<Expr> masked(size_t row, std::span<const Expr> products, std::span<const Expr> bias,
                           const Expr& first_key) const {
    const auto in_turn = [&](const Expr& key) {
      const Expr place = loop::clamp(key - first_key, 0, heads_.turn_keys) - place_.summed_group(0);
      return code_.let("bound", loop::cast(DType::I32, place));
    };
    const Expr begin = in_turn(rows_[row].span.begin);
    const Expr end = in_turn(rows_[row].span.end);
    std::vector<Expr> scores;
    for (int64_t i = 0; i < scores_per_row(); ++i) {
      const size_t place = row * scores_per_row() + i;
      Expr score = heads_.op.capped(products[place] * heads_.op.scale);
      if (!bias.empty()) score = heads_.op.biased(score, bias[place]);
      const Expr is_seen = spans_differ_ ? begin <= key_of(i) && end > key_of(i) : end > key_of(i);
      scores.push_back(code_.let("score", loop::select(is_seen, score, -HUGE_VAL)));
    }
    return scores;
  }

  /// Adds a row's weights to `weights`, and rescales what it has summed so far to its new largest score.
  void weigh(size_t number, std::span<const Expr> scores, Factors& weights) const {
    const Row& row = rows_[number];
    Expr largest = row.largest;
    for (const Expr& score : scores) largest = loop::max(largest, score);
    largest = group_.combine(loop::Operation::Max, {largest})[0];
    const Expr rescaling = code_.let("rescaling", exp_of_non_positive(row.largest - largest));
    code_.assign(row.largest, largest);
    Expr total;
    for (size_t i = 0; i < scores.size(); ++i) {
      const Expr weight = code_.let("weight", exp_of_non_positive(scores[i] - largest));
      total = i == 0 ? weight : total + weight;
      weights[i].push_back(weight);
    }
    code_.assign(row.total, loop::multiply_add(row.total, rescaling, total));
    for (const std::vector<Expr>& of_run : sums_) {
      for (const Expr& sum : sums_of_row(of_run, number)) code_.assign(sum, sum * rescaling);
    }
  }

  std::span<const Expr> sums_of_row(std::span<const Expr> of_run, size_t row) const {
    return of_run.subspan(row * 2 * run_, 2 * run_);
  }

  void add_values(const Expr& stage, const Factors& weights) const {
    for (int64_t run = 0; run < std::ssize(sums_); ++run) {
      const Expr feature = (place_.group + run * loop::warp_groups) * run_;
      Factors values;
      for (int64_t i = 0; i < scores_per_row(); ++i) {
        values.push_back(values_.read(stage, place_.summed_group(0) + key_of(i), feature, static_cast<int>(run_)));
      }
      multiply_in_warp(code_, heads_.arithmetic, weights, values, sums_[run]);
    }
  }

  /// `at` lacks the feature.
  void store_sums(size_t row, const Stored& tensor, Index at, FunctionRef<Expr(const Expr&)> finish) const {
    const int64_t features = *heads_.values.dim(3).integer();
    const Lanes lanes(features % run_ == 0 ? static_cast<int>(run_) : 1);
    at.emplace_back();
    for (int64_t run = 0; run < std::ssize(sums_); ++run) {
      const std::span<const Expr> sums = sums_of_row(sums_[run], row);
      for (int64_t i = 0; i < std::ssize(sums); i += lanes.count()) {
        const Expr feature = (place_.summed_group(0) + run * loop::warp_groups) * run_ + i;
        std::vector<Expr> values;
        for (const Expr& sum : sums.subspan(i, lanes.count())) values.push_back(finish(sum));
        at.back() = feature + lanes.position(int64_t{0});
        lanes.store(code_, tensor.buffer(), tensor.offset(at), values, loop::simplify(feature < features));
      }
    }
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const AttentionHeads& heads_;
  const Expr thread_;
  const Expr part_;
  const Expr in_batch_;
  const WarpPlace place_;
  const Team group_;
  const HeadSlab keys_;
  const HeadSlab values_;
  /// The neighbouring features of a value that a thread reads together.
  const int64_t run_;
  const bool spans_differ_;
  Factors queries_;
  std::vector<Row> rows_;
  std::vector<std::vector<Expr>> sums_;  ///< For each run of each group, in the order of a warp's product.
};

}  // namespace

void write_attention_tiles(KernelWriter& kernel, const AttentionHeads& heads, const Dim& parts,
                           const PartialAttention& partial) {
  Shape grid = heads.grid();
  grid.insert(grid.begin(), parts);
  launch_grid(kernel.code, grid, AttentionHeads::threads, [&](const Index& tile, const Expr& thread) {
    AttentionWriter writer(kernel, heads, tile, thread);
    writer.attend_to_part(parts);
    writer.store(loop::simplify(parts > 1), partial);
  });
}

}  // namespace ferrule::cuda
