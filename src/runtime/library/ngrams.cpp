#include <algorithm>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// A trie, whose root is node 0. Row i of `edges` is the (parent, token) that leads to node i + 1; rows are sorted.
class Trie {
 public:
  explicit Trie(const Tensor& edges)
      : edges_(reinterpret_cast<const Edge*>(integers_of(edges).data()), edges.size() / 2) {}

  /// 0 if there is none.
  int64_t child(int64_t parent, int64_t token) const {
    const auto found = std::ranges::lower_bound(edges_, Edge{parent, token});
    return found != edges_.end() && *found == Edge{parent, token} ? found - edges_.begin() + 1 : 0;
  }
  int64_t size() const { return std::ssize(edges_) + 1; }

 private:
  using Edge = std::array<int64_t, 2>;

  std::span<const Edge> edges_;
};

/// Counts the n-grams in each row of `tokens`, taken with even gaps of up to `max_skip`. `columns` has, for each node
/// of the trie, the column that counts it, or -1.
Tensor count_ngrams(const Tensor& tokens, const Tensor& edges, const Tensor& columns, int64_t width, int64_t max_skip) {
  const int64_t rows = expect(tokens, DType::I64, 2).shape()[0];
  const int64_t length = tokens.shape()[1];
  const Trie trie(edges);
  const std::span<const int64_t> column_of = integers_of(columns);
  if (std::ssize(column_of) != trie.size()) throw input_error("each n-gram needs a column");

  claim_memory(byte_size(DType::F32, std::array{rows, width}));
  Progress progress;
  Tensor counts = Tensor::filled({rows, width}, Scalar::of_real(DType::F32, 0));
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const int64_t> text = integers_of(tokens).subspan(row * length, length);
    for (int64_t skip = 0; skip <= std::min(max_skip, length); ++skip) {
      for (int64_t start = 0; start < length; ++start) {
        for (int64_t at = start, node = 0; at < length; at += skip + 1) {
          progress.add();
          node = trie.child(node, text[at]);
          if (node == 0) break;
          const bool is_repeat = at == start && skip > 0;  // A single token has no gaps.
          const int64_t column = column_of[node];
          if (!is_repeat && column >= 0 && column < width) ++counts.mutable_data<float>()[row * width + column];
        }
      }
    }
  }
  return counts;
}

}  // namespace

void add_ngram_function(ffi::Registry& registry) { registry.add("library.count_ngrams", count_ngrams); }

}  // namespace ferrule::runtime
