// Attention for a query at a time, whose cost is reading the keys and values. They are cut into chunks of a fixed
// length, which keep all cores busy however few the heads are. Each chunk has a softmax of its own, and a second step
// weighs the chunks against each other.

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/multiples.h"
#include "schedule/cpu/attention/heads.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;

constexpr int64_t keys_in_chunk = 256;
/// Their sums share the shuffles that add up their lanes.
constexpr int keys_at_once = 4;
constexpr int64_t keys_to_fetch_ahead = 16;

/// In each four lanes, the sums of the two pairs of `a` and then of `b`.
Expr add_pairs(const Expr& a, const Expr& b) {
  std::array<std::vector<int>, 2> orders;
  for (int lane = 0; lane < a.lanes(); ++lane) {
    const int even = lane / 4 * 4 + lane % 2 * 2 + (lane % 4 < 2 ? 0 : a.lanes());
    orders[0].push_back(even);
    orders[1].push_back(even + 1);
  }
  return loop::shuffle({a, b}, orders[0]) + loop::shuffle({a, b}, orders[1]);
}

/// A vector with the sum of the lanes of each of four.
Expr sum_each(std::span<const Expr> four) {
  Expr sums = add_pairs(add_pairs(four[0], four[1]), add_pairs(four[2], four[3]));
  while (sums.lanes() > keys_at_once) {
    std::vector<int> order(sums.lanes());
    std::iota(order.begin(), order.end(), 0);
    const auto middle = order.begin() + sums.lanes() / 2;
    sums = loop::shuffle({sums}, {order.begin(), middle}) + loop::shuffle({sums}, {middle, order.end()});
  }
  return sums;
}

class KeyChunkWriter {
 public:
  KeyChunkWriter(KernelWriter& kernel, const AttentionHeads& heads, int64_t most_queries)
      : kernel_(kernel),
        code_(kernel.code),
        heads_(heads),
        lanes_(kernel.lanes()),
        rows_at_once_(ceil_div(heads.group, ceil_div(heads.group, int64_t{kernel.target.vector_registers / 5}))),
        query_width_(round_up(heads.key_features, int64_t{lanes_})),
        sums_width_(round_up(heads.value_features, int64_t{lanes_})),
        chunks_(loop::simplify(loop::ceil_div(heads.key_count, keys_in_chunk))),
        partials_(kernel.temporary({DType::F32,
                                    {heads.batch_size, loop::min(heads.query_count, most_queries), heads.queries.dim(1),
                                     chunks_, Dim(sums_width_ + lanes_)}})) {}

  void write() {
    const int64_t cycles = keys_in_chunk * heads_.group * (query_width_ + sums_width_) / lanes_;
    spread(kernel_, {heads_.batch_size, heads_.shared_heads, chunks_, heads_.query_count},
           std::max(cycles, task_cycles), [&](const Index& task) {
             batch_ = task[0];
             shared_head_ = task[1];
             chunk_ = task[2];
             query_ = task[3];
             write_chunk();
           });
    const Shape rows{heads_.batch_size, heads_.query_count, heads_.queries.dim(1)};
    spread(kernel_, {loop::simplify(product(rows))}, 4 * sums_width_ / lanes_,
           [&](const Index& row) { combine_chunks(unflatten(row[0], rows)); });
  }

 private:
  /// What a chunk leaves for one head: its sums, then its largest score and the total of its weights.
  Buffer partial(const Expr& batch, const Expr& query, const Expr& head, const Expr& chunk) const {
    const Expr start = partials_.offset({batch, query, head, chunk, int64_t{0}});
    return {code_.let("partial", partials_.buffer().advanced(start).pointer)};
  }
  Expr head_of(const Expr& row) const { return shared_head_ * heads_.group + row; }

  void write_chunk() {
    const auto span = ops::FusedAttention::span_of(heads_, batch_, query_);
    first_key_ = code_.let("first_key", loop::max(span.begin, chunk_ * keys_in_chunk));
    key_count_ = code_.let(
        "keys", loop::clamp(loop::min(span.end, (chunk_ + 1) * keys_in_chunk) - first_key_, 0, keys_in_chunk));
    queries_ = kernel_.scratch(DType::F32, heads_.group * (query_width_ + keys_in_chunk));
    scores_ = queries_.advanced(heads_.group * query_width_);
    code_.repeat("row", heads_.group, [&](const Expr& row) {
      for_each_vector(code_, 0, heads_.key_features, lanes_, [&](const Lanes& some) {
        const Expr query = features_of(heads_.queries, {batch_, head_of(row), query_}, some) * heads_.op.scale;
        code_.store(queries_, some.positions(row * query_width_),
                    some.mask.defined() ? loop::select(some.mask, query, 0.0) : query);
      });
    });
    code_.range("key", 0, key_count_, keys_at_once, [&](const Expr& first) { score(first); });
    code_.repeat("row", heads_.group, [&](const Expr& row) { exponentiate(row); });
    const int64_t strip = kernel_.target.vector_registers * 3 / 4 / rows_at_once_ * lanes_;
    for_some_rows([&](const std::vector<Expr>& rows) {
      for (int64_t first = 0; first < heads_.value_features; first += strip) {
        mix(rows, first, std::min(first + strip, heads_.value_features));
      }
    });
  }

  /// Past the last row of the group, that one is computed again.
  void for_some_rows(FunctionRef<void(const std::vector<Expr>&)> body) {
    code_.range("row", 0, heads_.group, rows_at_once_, [&](const Expr& first) {
      std::vector<Expr> rows;
      for (int64_t i = 0; i < rows_at_once_; ++i) {
        rows.push_back(heads_.group % rows_at_once_ == 0 ? first + i : loop::min(first + i, heads_.group - 1));
      }
      body(rows);
    });
  }

  std::vector<Expr> zero_sums(size_t count) {
    std::vector<Expr> sums(count);
    for (Expr& sum : sums) sum = code_.local("sum", loop::constant({DType::F32, lanes_}, 0));
    return sums;
  }

  void score(const Expr& first) {
    std::array<Expr, keys_at_once> keys;
    for (int i = 0; i < keys_at_once; ++i) {
      keys[i] = code_.let("key", first_key_ + loop::min(first + i, key_count_ - 1));
      // The values come in meanwhile, as a core reads memory faster from two places than from one.
      prefetch_features(code_, heads_.values, {batch_, shared_head_, keys[i]}, 2);
      prefetch_features(code_, heads_.keys, {batch_, shared_head_, keys[i] + keys_to_fetch_ahead}, 1);
    }
    for_some_rows([&](const std::vector<Expr>& rows) {
      const std::vector<Expr> sums = zero_sums(rows.size() * keys_at_once);
      for_each_vector(code_, 0, heads_.key_features, lanes_, [&](const Lanes& some) {
        std::vector<Expr> queries;
        for (const Expr& row : rows)
          queries.push_back(code_.let("query", queries_[some.positions(row * query_width_)]));
        for (int i = 0; i < keys_at_once; ++i) {
          const Expr key = code_.let("key", features_of(heads_.keys, {batch_, shared_head_, keys[i]}, some));
          for (size_t r = 0; r < rows.size(); ++r) {
            const Expr& sum = sums[r * keys_at_once + i];
            code_.assign(sum, loop::multiply_add(queries[r], key, sum));
          }
        }
      });
      for (size_t r = 0; r < rows.size(); ++r) {
        code_.store(scores_, loop::ramp(rows[r] * keys_in_chunk + first, 1, keys_at_once),
                    sum_each(std::span(sums).subspan(r * keys_at_once, keys_at_once)));
      }
    });
  }

  void exponentiate(const Expr& row) {
    const Buffer scores = scores_.advanced(row * keys_in_chunk);
    const Expr most = code_.local("most", loop::constant({DType::F32, lanes_}, std::numeric_limits<float>::lowest()));
    for_each_vector(code_, 0, key_count_, lanes_, [&](const Lanes& some) {
      Expr score = heads_.op.capped(scores[some.positions()]);
      if (heads_.bias) {
        const Lanes keys{first_key_ + some.first, some.count, some.mask};
        score = heads_.op.biased(score, features_of(*heads_.bias, {batch_, head_of(row), query_}, keys));
      }
      if (some.mask.defined()) score = loop::select(some.mask, score, -std::numeric_limits<double>::infinity());
      score = code_.let("score", score);
      code_.store(scores, some.positions(), score);
      code_.assign(most, larger_of(score, most));
    });
    const Expr largest = code_.let("largest", loop::combine_lanes(loop::Operation::MaxLanes, most));
    const Expr total = zero_sums(1).front();
    code_.range("key", 0, key_count_, lanes_, [&](const Expr& first) {
      const Expr weights = code_.let("weights", weight_of(scores[loop::ramp(first, 1, lanes_)] - largest));
      code_.store(scores, loop::ramp(first, 1, lanes_), weights);
      code_.assign(total, total + weights);
    });
    const Buffer result = partial(batch_, query_, head_of(row), chunk_);
    code_.store(result, sums_width_, largest);
    code_.store(result, sums_width_ + 1, loop::combine_lanes(loop::Operation::SumLanes, total));
  }

  void mix(const std::vector<Expr>& rows, int64_t begin, int64_t end) {
    std::vector<Lanes> vectors;
    for (int64_t first = begin; first < end; first += lanes_) vectors.push_back(Lanes::before(first, lanes_, end));
    const std::vector<Expr> sums = zero_sums(rows.size() * vectors.size());
    code_.repeat("key", key_count_, [&](const Expr& key) {
      std::vector<Expr> weights;
      for (const Expr& row : rows) {
        weights.push_back(code_.let("weight", loop::splat(scores_[row * keys_in_chunk + key], lanes_)));
      }
      for (size_t v = 0; v < vectors.size(); ++v) {
        const Expr value =
            code_.let("value", features_of(heads_.values, {batch_, shared_head_, first_key_ + key}, vectors[v]));
        for (size_t r = 0; r < rows.size(); ++r) {
          const Expr& sum = sums[r * vectors.size() + v];
          code_.assign(sum, loop::multiply_add(weights[r], value, sum));
        }
      }
    });
    for (size_t r = 0; r < rows.size(); ++r) {
      const Buffer result = partial(batch_, query_, head_of(rows[r]), chunk_);
      for (size_t v = 0; v < vectors.size(); ++v)
        code_.store(result, vectors[v].positions(), sums[r * vectors.size() + v]);
    }
  }

  void combine_chunks(const Index& at) {
    const Expr batch = code_.let("batch", at[0]);
    const Expr query = code_.let("query", at[1]);
    const Expr head = code_.let("head", at[2]);
    const auto for_each_chunk = [&](FunctionRef<void(const Buffer&)> body) {
      code_.repeat("chunk", chunks_, [&](const Expr& chunk) { body(partial(batch, query, head, chunk)); });
    };
    const auto [first_largest, first_total] = ops::FusedAttention::start_of_softmax(heads_, head);
    const Expr largest = code_.local("largest", first_largest);
    for_each_chunk([&](const Buffer& chunk) { code_.assign(largest, larger_of(chunk[sums_width_], largest)); });

    const Expr total = code_.local("total", first_total * weight_of(first_largest - largest));
    const std::vector<Expr> sums = zero_sums(sums_width_ / lanes_);
    for_each_chunk([&](const Buffer& chunk) {
      const Expr share = code_.let("share", weight_of(chunk[sums_width_] - largest));
      code_.assign(total, loop::multiply_add(chunk[sums_width_ + 1], share, total));
      for (int64_t v = 0; v < std::ssize(sums); ++v) {
        code_.assign(sums[v], loop::multiply_add(chunk[loop::ramp(v * lanes_, 1, lanes_)], share, sums[v]));
      }
    });
    const Stored& result = kernel_.result;
    for (int64_t v = 0; v < std::ssize(sums); ++v) {
      const Lanes some = Lanes::before(v * lanes_, lanes_, heads_.value_features);
      code_.store(result.buffer(), some.positions(result.offset({batch, query, head, int64_t{0}})),
                  heads_.op.normalised(sums[v], total), some.mask);
    }
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const AttentionHeads& heads_;
  const int lanes_;
  const int64_t rows_at_once_;  // A row is one head of the group.
  const int64_t query_width_;
  const int64_t sums_width_;
  const Dim chunks_;
  const Stored partials_;

  // Of the task.
  Expr batch_, shared_head_, chunk_, query_;
  Expr first_key_, key_count_;
  Buffer queries_, scores_;
};

}  // namespace

void write_for_few_queries(KernelWriter& kernel, const AttentionHeads& heads, int64_t most_queries) {
  KeyChunkWriter(kernel, heads, most_queries).write();
}

}  // namespace ferrule::cpu
