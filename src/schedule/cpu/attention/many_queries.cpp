// Attention for a tile of queries, with one in each lane. Both products then broadcast single elements of the keys and
// values, so those need no packing, and the softmax needs no work across lanes. The keys come in blocks, and each block
// rescales what the earlier ones summed if it raises the maximum (the online softmax).

#include <algorithm>
#include <limits>

#include "base/multiples.h"
#include "loop/packed.h"
#include "loop/traverse.h"
#include "schedule/cpu/attention/heads.h"
#include "schedule/cpu/attention/lines.h"
#include "schedule/cpu/strided.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;

/// A tile has this many vectors of queries, or one fewer. With only one, its products would wait for their own sums.
constexpr int most_vectors = 3;
/// The scores, keys and values of a block stay in the first-level cache. It is a multiple of any vector's lanes and any
/// tile's height, so that they may run past its last key.
constexpr int64_t keys_in_block = 64;
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Words of two bfloat16, each rounded from the same lane of two vectors.
Expr rounded_pairs(const Expr& first, const Expr& second) {
  const auto bits = [](const Expr& x) { return cast(DType::I32, bitcast(DType::U16, cast(DType::BF16, x))); };
  return bits(first) | bits(second) << 16;
}

class QueryTileWriter {
 public:
  QueryTileWriter(KernelWriter& kernel, const AttentionHeads& heads)
      : kernel_(kernel),
        code_(kernel.code),
        heads_(heads),
        lanes_(kernel.lanes()),
        width_(rows_in_query_tile(kernel)),
        height_(kernel.target.vector_registers / (most_vectors + 1)),
        rows_(loop::simplify(heads.query_count * heads.group)),
        rounds_(heads.op.allows_bfloat16 && kernel.target.has_bf16_dot && heads.key_features % 2 == 0) {}

  void write() {
    const int64_t cycles = loop::estimate(heads_.key_count) * (heads_.key_features + heads_.value_features) * 2;
    const Shape tasks{heads_.batch_size, heads_.shared_heads, loop::simplify(loop::ceil_div(rows_, width_))};
    spread(kernel_, tasks, cycles, [&](const Index& task) {
      shared_head_ = task[1];
      if (heads_.packed != nullptr) return write_packed_tile(task[0], task[2]);
      batch_ = task[0];
      write_tile(int64_t{0}, task[2]);
    });
  }

 private:
  /// Over the tile's rows.
  struct Spans {
    Expr earliest_begin;
    Expr latest_begin;
    Expr earliest_end;
    Expr latest_end;
  };

  struct Row {
    Expr query;
    Expr head;
  };

  /// A block's keys or values, as float32 or as words of two bfloat16.
  struct Matrix {
    Buffer start;
    Expr row_stride;
    Expr feature_stride;
  };

  /// A tile holds queries of one sequence alone, so no text's result depends on its neighbours.
  void write_packed_tile(const Expr& row, const Expr& tile) {
    const auto sequence = heads_.packed->sequence(code_, kernel_.operands(kernel_.stage.root()), row);
    static_cast<ops::FusedAttention::Inputs<Operand>&>(heads_) = sequence.inputs;
    is_biased_ = sequence.is_biased;
    batch_ = int64_t{0};
    const Expr start = code_.let("first_row", sequence.first_slot * heads_.group);
    rows_ = code_.let("end_row", sequence.end_slot * heads_.group);
    code_.when(start + tile * width_ < rows_, [&] { write_tile(start, tile); });
  }

  /// The last two tiles may be narrow, so that only the last vector has empty lanes. With one vector of rows in all,
  /// the second is wholly empty.
  void place_tile(const Expr& start, const Expr& tile) {
    const Expr vectors = loop::simplify(loop::ceil_div(rows_ - start, lanes_));
    const Expr tiles = loop::simplify(loop::ceil_div(vectors, most_vectors));
    const Expr wide_tiles = code_.let("wide_tiles", loop::simplify(loop::max(vectors - tiles * (most_vectors - 1), 0)));
    const Expr is_wide = loop::simplify(vectors % most_vectors == 0) || loop::simplify(tile < wide_tiles);
    vectors_ = code_.let("vectors", loop::simplify(loop::select(is_wide, Expr(most_vectors), most_vectors - 1)));
    first_row_ = code_.let("first_row", start + (tile * (most_vectors - 1) + loop::min(tile, wide_tiles)) * lanes_);
  }

  void write_tile(const Expr& start, const Expr& tile) {
    place_tile(start, tile);
    share_out_scratch();
    const Spans spans = start_rows();
    load_queries();
    if (rounds_) round_lines(queries_, heads_.key_features);
    code_.range("block", spans.earliest_begin, spans.latest_end, keys_in_block, [&](const Expr& first) {
      first_key_ = first;
      key_count_ = code_.let("keys", loop::min(spans.latest_end - first, keys_in_block));
      score();
      cap_scores();
      if (heads_.bias) code_.when(is_biased_, [&] { add_bias(); });
      code_.when(first < spans.latest_begin || first + key_count_ > spans.earliest_end, [&] { hide_unseen_keys(); });
      exponentiate();
      mix();
    });
    finish_rows();
  }

  void share_out_scratch() {
    const int64_t unit = std::max<int64_t>(lanes_, height_);
    queries_ = {round_up(heads_.key_features, unit), lanes_};
    sums_ = {round_up(heads_.value_features, unit), lanes_};
    scores_ = {keys_in_block, lanes_};
    longest_row_ = std::max({queries_.count, sums_.count, keys_in_block});
    const std::vector<std::pair<Buffer*, int64_t>> parts = {{&queries_.memory, queries_.count * width_},
                                                            {&sums_.memory, sums_.count * width_},
                                                            {&scores_.memory, scores_.count * width_},
                                                            {&largest_, width_},
                                                            {&totals_, width_},
                                                            {&rescale_, width_},
                                                            {&begins_, width_},
                                                            {&ends_, width_},
                                                            {&staged_, keys_in_block * longest_row_}};
    int64_t floats = 0;
    for (const auto& part : parts) floats += part.second;
    Buffer next = kernel_.scratch(DType::F32, floats);
    for (const auto& [buffer, size] : parts) {
      *buffer = {code_.let("part", next.pointer)};
      next = buffer->advanced(size);
    }
    begins_.dtype = ends_.dtype = DType::I32;
  }

  /// A row is one query of one head. Lanes past the last row repeat it.
  Row row_at(const Expr& lane) {
    const Expr row = code_.let("row", loop::min(first_row_ + lane, rows_ - 1));
    return {code_.let("query", loop::floor_div(row, heads_.group)),
            code_.let("head", shared_head_ * heads_.group + row % heads_.group)};
  }

  /// In a buffer with one number for each row.
  Expr lanes_of(const Expr& vector) const { return loop::ramp(loop::simplify(vector * lanes_), 1, lanes_); }
  Expr filled(double value, int lines = 1) const { return loop::constant({DType::F32, lanes_ * lines}, value); }
  RowTransposer transposer_for(const Expr& length) const { return {code_, lanes_, length, staged_, longest_row_}; }

  Spans start_rows() {
    const Spans spans{code_.local("begin", heads_.keys.dim(2)), code_.local("begin", int64_t{0}),
                      code_.local("end", heads_.keys.dim(2)), code_.local("end", int64_t{0})};
    code_.repeat("lane", vectors_ * lanes_, [&](const Expr& lane) {
      const auto [query, head] = row_at(lane);
      const auto [largest, total] = ops::FusedAttention::start_of_softmax(heads_, head);
      code_.store(largest_, lane, largest);
      code_.store(totals_, lane, total);

      const auto span = ops::FusedAttention::span_of(heads_, batch_, query);
      const Expr begin = code_.let("begin", span.begin);
      const Expr end = code_.let("end", span.end);
      code_.store(begins_, lane, loop::cast(DType::I32, begin));
      code_.store(ends_, lane, loop::cast(DType::I32, end));
      code_.assign(spans.latest_begin, loop::max(spans.latest_begin, begin));
      code_.assign(spans.earliest_end, loop::min(spans.earliest_end, end));
      code_.when(begin < end, [&] {
        code_.assign(spans.earliest_begin, loop::min(spans.earliest_begin, begin));
        code_.assign(spans.latest_end, loop::max(spans.latest_end, end));
      });
    });
    code_.repeat("line", sums_.count * vectors_, [&](const Expr& line) { sums_.set(code_, line, 0, filled(0)); });
    return {code_.let("begin", spans.earliest_begin), code_.let("begin", spans.latest_begin),
            code_.let("end", spans.earliest_end), code_.let("end", spans.latest_end)};
  }

  void load_queries() {
    const RowTransposer transposer = transposer_for(heads_.key_features);
    code_.repeat("vector", vectors_, [&](const Expr& vector) {
      transposer.take_rows([&](const Expr& lane, const Lanes& features) {
        const Row row = row_at(vector * lanes_ + lane);
        return features_of(heads_.queries, {batch_, row.head, row.query}, features) * heads_.op.scale;
      });
      transposer.give_lines([&](const Expr& feature, const Expr& line) { queries_.set(code_, feature, vector, line); });
    });
  }

  /// Narrow elements are widened a vector at a time, since each is broadcast by itself.
  Matrix block_of(const Operand& operand) {
    if (const std::optional<Strided> stored = in_place(operand); stored && stored->origin.dtype == DType::F32) {
      const std::vector<Expr>& strides = stored->strides;
      const Expr offset = batch_ * strides[0] + shared_head_ * strides[1] + first_key_ * strides[2];
      return {{code_.let("block", stored->origin.advanced(offset).pointer)}, strides[2], strides[3]};
    }
    const Dim& features = operand.dim(3);
    code_.repeat("key", key_count_, [&](const Expr& key) {
      for_each_vector(code_, 0, features, lanes_, [&](const Lanes& some) {
        code_.store(staged_, some.positions(key * features),
                    features_of(operand, {batch_, shared_head_, first_key_ + key}, some), some.mask);
      });
    });
    return {staged_, features, int64_t{1}};
  }

  /// Each two lines become one line of words, in place.
  void round_lines(const Lines& lines, const Expr& count) {
    code_.grid({vectors_, steps_for(count)}, [&](const Index& at) {
      const Expr &vector = at[0], &step = at[1];
      const Expr second = loop::select(loop::simplify(2 * step + 1 < count), lines(2 * step + 1, vector), 0);
      lines.set(code_, step, vector, bitcast(DType::F32, rounded_pairs(lines(2 * step, vector), second)));
    });
  }

  /// A word holds two features of one key.
  Matrix rounded_keys() {
    code_.repeat("key", key_count_, [&](const Expr& key) {
      for_each_vector(code_, 0, heads_.key_features, lanes_, [&](const Lanes& some) {
        code_.store({staged_.pointer, DType::BF16}, some.positions(key * heads_.key_features),
                    cast(DType::BF16, features_of(heads_.keys, {batch_, shared_head_, first_key_ + key}, some)),
                    some.mask);
      });
    });
    return {staged_, heads_.key_features / 2, int64_t{1}};
  }

  /// A word holds one feature of two keys.
  Matrix rounded_values() {
    code_.repeat("pair", steps_for(key_count_), [&](const Expr& pair) {
      const Expr has_second = code_.let("has_second", 2 * pair + 1 < key_count_);
      const Expr second_key = code_.let("key", loop::min(2 * pair + 1, key_count_ - 1));
      for_each_vector(code_, 0, heads_.value_features, lanes_, [&](const Lanes& some) {
        const auto of = [&](const Expr& key) {
          return features_of(heads_.values, {batch_, shared_head_, first_key_ + key}, some);
        };
        code_.store({staged_.pointer, DType::I32}, some.positions(pair * heads_.value_features),
                    rounded_pairs(of(2 * pair), loop::select(has_second, of(second_key), 0)), some.mask);
      });
    });
    return {staged_, heads_.value_features, int64_t{1}};
  }

  Expr steps_for(const Expr& terms) const { return rounds_ ? loop::simplify(loop::ceil_div(terms, 2)) : terms; }

  Expr add_product(const Expr& a, const Expr& b, const Expr& sum) const {
    if (!rounds_) return loop::multiply_add(a, b, sum);
    return loop::dot_product(loop::repack(DType::BF16, a), loop::repack(DType::BF16, b), sum);
  }

  using TakeSum = FunctionRef<void(int row, int vector, const Expr& sum)>;

  /// For each of `rows`, the sums over the steps of its element times that step's line of `lines`.
  void multiply(const std::vector<Buffer>& rows, const Expr& stride, const Lines& lines, const Expr& terms,
                TakeSum take) {
    const auto multiply_vectors = [&](int vectors) {
      std::vector<Expr> sums(rows.size() * vectors);
      for (Expr& sum : sums) sum = code_.local("sum", filled(0));
      code_.repeat("step", steps_for(terms), [&](const Expr& step) {
        std::vector<Expr> line(vectors);
        for (int v = 0; v < vectors; ++v) line[v] = code_.let("line", lines(step, v));
        for (size_t i = 0; i < rows.size(); ++i) {
          const Expr element = code_.let("element", loop::splat(rows[i][loop::simplify(step * stride)], lanes_));
          for (int v = 0; v < vectors; ++v) {
            const Expr& sum = sums[i * vectors + v];
            code_.assign(sum, add_product(element, line[v], sum));
          }
        }
      });
      for (int i = 0; i < std::ssize(sums); ++i) take(i / vectors, i % vectors, sums[i]);
    };
    code_.when(
        loop::simplify(vectors_ == most_vectors), [&] { multiply_vectors(most_vectors); },
        [&] { multiply_vectors(most_vectors - 1); });
  }

  void score() {
    const Matrix keys = rounds_ ? rounded_keys() : block_of(heads_.keys);
    code_.range("key", 0, key_count_, height_, [&](const Expr& first) {
      std::vector<Buffer> rows;
      for (int i = 0; i < height_; ++i) {
        const Expr key = code_.let("key", loop::min(first + i, key_count_ - 1));
        rows.push_back({code_.let("row", keys.start.advanced(key * keys.row_stride).pointer)});
        prefetch_features(code_, heads_.values, {batch_, shared_head_, first_key_ + key}, 1);
      }
      multiply(rows, keys.feature_stride, queries_, heads_.key_features,
               [&](int key, int vector, const Expr& sum) { scores_.set(code_, first + key, vector, sum); });
    });
  }

  void update_scores(FunctionRef<Expr(const Expr& key, const Expr& vector, const Expr& score)> next) {
    code_.grid({vectors_, key_count_}, [&](const Index& at) {
      const Expr &vector = at[0], &key = at[1];
      scores_.set(code_, key, vector, next(key, vector, code_.let("score", scores_(key, vector))));
    });
  }

  void cap_scores() {
    if (heads_.op.cap <= 0) return;
    update_scores([&](const Expr&, const Expr&, const Expr& score) { return heads_.op.capped(score); });
  }

  /// As a mask of padding is.
  bool has_one_bias_for_all_rows() const {
    const Expr query = loop::index_variable("query", heads_.queries.dim(2));
    const Expr head = loop::index_variable("head", heads_.queries.dim(1));
    const Expr bias = (*heads_.bias)({batch_, head, query, first_key_});
    return !loop::depends_on(bias, query) && (heads_.group == 1 || !loop::depends_on(bias, head));
  }

  void add_bias() {
    const Expr key = loop::index_variable("key", heads_.keys.dim(2));
    const auto biases_of = [&](const Expr& lane, Lanes keys) {
      const Row row = row_at(lane);
      keys.first = first_key_ + keys.first;
      return vectorise((*heads_.bias)({batch_, row.head, row.query, key}), {{}, key, keys});
    };
    if (has_one_bias_for_all_rows()) {
      for_each_vector(code_, 0, key_count_, lanes_,
                      [&](const Lanes& keys) { code_.store(staged_, keys.positions(), biases_of(0, keys)); });
      return update_scores([&](const Expr& number, const Expr&, const Expr& score) {
        return heads_.op.biased(score, code_.let("bias", loop::splat(staged_[number], lanes_)));
      });
    }
    const RowTransposer transposer = transposer_for(key_count_);
    code_.repeat("vector", vectors_, [&](const Expr& vector) {
      // Most blocks of a mask are zeros, of either sign.
      const Expr bits = code_.local("bits", loop::integer_constant({DType::I32, lanes_}, 0));
      transposer.take_rows([&](const Expr& lane, const Lanes& keys) {
        Expr biases = code_.let("biases", biases_of(vector * lanes_ + lane, keys));
        code_.assign(bits, bits | bitcast(DType::I32, biases));
        return biases;
      });
      code_.when(loop::any_lane(bits << 1 != 0), [&] {
        transposer.give_lines([&](const Expr& number, const Expr& bias) {
          scores_.set(code_, number, vector, heads_.op.biased(scores_(number, vector), bias));
        });
      });
    });
  }

  void hide_unseen_keys() {
    update_scores([&](const Expr& number, const Expr& vector, const Expr& score) {
      const Expr key = loop::cast(DType::I32, first_key_ + number);
      return loop::select(begins_[lanes_of(vector)] <= key && key < ends_[lanes_of(vector)], score, hidden_score);
    });
  }

  /// Combines the vectors that a long one consists of.
  Expr folded(const Expr& lines, FunctionRef<Expr(const Expr&, const Expr&)> combine) const {
    Expr result = lanes_from({lines}, 0, lanes_);
    for (int first = lanes_; first < lines.lanes(); first += lanes_) {
      result = combine(lanes_from({lines}, first, lanes_), result);
    }
    return result;
  }

  Expr repeated(const Expr& line, int times) const {
    std::vector<int> lanes(static_cast<size_t>(lanes_) * times);
    for (int i = 0; i < std::ssize(lanes); ++i) lanes[i] = i % lanes_;
    return loop::shuffle({line}, lanes);
  }

  void exponentiate() {
    const int together = vectors_to_interleave(lanes_, loop::apply(loop::Operation::Exp, {staged_[0]}));
    code_.repeat("vector", vectors_, [&](const Expr& vector) {
      const auto for_each_line = [&](FunctionRef<void(const Expr& key, const Expr& scores)> body) {
        code_.range("key", 0, key_count_, together,
                    [&](const Expr& key) { body(key, code_.let("scores", scores_(key, vector, together))); });
      };
      code_.range("key", key_count_, loop::ceil_div(key_count_, together) * together, 1,
                  [&](const Expr& key) { scores_.set(code_, key, vector, filled(hidden_score)); });
      const Expr own = lanes_of(vector);
      const Expr before = code_.let("before", largest_[own]);
      const Expr maxima = code_.local("maxima", repeated(before, together));
      for_each_line([&](const Expr&, const Expr& scores) { code_.assign(maxima, larger_of(scores, maxima)); });
      const Expr largest = code_.let("largest", folded(maxima, &larger_of));

      const Expr totals = code_.local("totals", filled(0, together));
      for_each_line([&](const Expr& key, const Expr& scores) {
        const Expr weights = code_.let("weights", weight_of(scores - repeated(largest, together)));
        scores_.set(code_, key, vector, weights);
        code_.assign(totals, totals + weights);
      });
      const Expr rescale = code_.let("rescale", weight_of(before - largest));
      code_.store(rescale_, own, rescale);
      code_.store(totals_, own, loop::multiply_add(totals_[own], rescale, folded(totals, std::plus())));
      code_.store(largest_, own, largest);
    });
  }

  void mix() {
    if (rounds_) round_lines(scores_, key_count_);
    const Matrix values = rounds_ ? rounded_values() : block_of(heads_.values);
    code_.range("feature", 0, heads_.value_features, height_, [&](const Expr& first) {
      const Buffer start{code_.let("start", values.start.advanced(first * values.feature_stride).pointer)};
      std::vector<Buffer> columns;
      for (int64_t i = 0; i < height_; ++i) {
        const Expr column = heads_.value_features % height_ == 0 ? i : loop::min(i, heads_.value_features - 1 - first);
        columns.push_back(start.advanced(column * values.feature_stride));
      }
      multiply(columns, values.row_stride, scores_, key_count_, [&](int feature, int vector, const Expr& sum) {
        sums_.set(code_, first + feature, vector,
                  loop::multiply_add(sums_(first + feature, vector), rescale_[lanes_of(vector)], sum));
      });
    });
  }

  void finish_rows() {
    const Stored& result = kernel_.result;
    const RowTransposer transposer = transposer_for(heads_.value_features);
    code_.repeat("vector", vectors_, [&](const Expr& vector) {
      const Expr total = code_.let("total", totals_[lanes_of(vector)]);
      transposer.take_lines([&](const Expr& feature) { return heads_.op.normalised(sums_(feature, vector), total); });
      const Expr count = loop::min(rows_ - first_row_ - vector * lanes_, lanes_);
      transposer.give_rows(count, [&](const Expr& lane, const Lanes& features, const Expr& value) {
        const Row row = row_at(vector * lanes_ + lane);
        const Expr start = result.offset({batch_, row.query, row.head, int64_t{0}});
        code_.store(result.buffer(), features.positions(start), value, features.mask);
      });
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  AttentionHeads heads_;
  const int lanes_;
  const int64_t width_;   // Of a wide tile, in rows.
  const int64_t height_;  // The keys, or the features of the values, whose sums fit in the registers.
  Expr rows_;             // The end of the batch entry's.
  const bool rounds_;     // Whether both products are in bfloat16.
  Expr is_biased_ = true;

  // Of the task, and of the block of keys.
  Expr batch_, shared_head_, first_row_, vectors_;
  Expr first_key_, key_count_;
  Lines queries_{}, sums_{}, scores_{};
  Buffer largest_, totals_, rescale_, begins_, ends_;  // One number for each row.
  Buffer staged_;  // Holds rows that are being transposed, and a block's widened keys or values.
  int64_t longest_row_ = 0;
};

}  // namespace

int64_t rows_in_query_tile(const KernelWriter& kernel) { return int64_t{most_vectors} * kernel.lanes(); }

void write_for_many_queries(KernelWriter& kernel, const AttentionHeads& heads) {
  QueryTileWriter(kernel, heads).write();
}

}  // namespace ferrule::cpu
