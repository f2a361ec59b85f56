#include <algorithm>
#include <map>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/operators/vocabulary.h"
#include "ops/library.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

/// The n-grams to count, each with the column that counts it.
using Ngrams = std::map<std::vector<int64_t>, int64_t>;

Ngrams read_ngrams(const NodeContext& node, const std::vector<int64_t>& pool, const std::vector<int64_t>& columns) {
  std::vector<int64_t> starts = node.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts)) throw model_error("ngram_counts does not fit the pool");
  Ngrams ngrams;
  size_t next = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const bool is_counted = length >= node.integer("min_gram_length") && length <= node.integer("max_gram_length");
    for (int64_t start = starts[length - 1]; start + length <= starts[length]; start += length, ++next) {
      if (next == columns.size()) throw model_error("ngram_indexes is shorter than the pool");
      if (is_counted) ngrams[{pool.begin() + start, pool.begin() + start + length}] = columns[next];
    }
  }
  return ngrams;
}

/// The edges and columns that "library.count_ngrams" takes. Nodes numbered level by level make the edges sorted.
Values make_trie(GraphBuilder& graph, const Ngrams& ngrams) {
  std::vector<std::pair<const Ngrams::value_type*, int64_t>> unfinished;  // With the node that each has reached.
  for (const auto& ngram : ngrams) unfinished.emplace_back(&ngram, 0);
  std::vector<int64_t> edges;
  std::vector<int64_t> columns = {-1};
  for (size_t level = 0; !unfinished.empty(); ++level) {
    for (auto& [ngram, node] : unfinished) {
      const int64_t token = ngram->first[level];
      if (edges.empty() || edges.end()[-2] != node || edges.back() != token) {
        edges.insert(edges.end(), {node, token});
        columns.push_back(-1);
      }
      node = std::ssize(columns) - 1;
      if (ngram->first.size() == level + 1) columns.back() = ngram->second;
    }
    std::erase_if(unfinished, [&](const auto& entry) { return entry.first->first.size() == level + 1; });
  }
  return {ops::constant(graph, Tensor::of_integers(edges)), ops::constant(graph, Tensor::of_integers(columns))};
}

Value convert_tf_idf(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value x = node.input(0);
  if (x.rank() != 1 && x.rank() != 2) throw model_error("it needs a vector or a matrix, not {}", to_string(x.type()));
  const std::vector<int64_t> columns = node.integers("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) > INT32_MAX) {
    throw model_error("ngram_indexes must list columns from 0 to {}", INT32_MAX);
  }
  const int64_t width = std::ranges::max(columns) + 1;
  if (node.has("pool_strings") != (x.dtype() == DType::String))
    throw model_error("the pool and the input differ in type");
  // A string's token is its position in the pool.
  const Vocabulary words(string_attribute(node, "pool_strings"));
  const bool is_text = x.dtype() == DType::String;
  const std::vector<int64_t> pool = is_text ? words.own_positions() : node.integers("pool_int64s");
  Value tokens = is_text ? words.positions_of(x) : ops::cast(x, DType::I64);
  if (x.rank() == 1) tokens = ops::unsqueeze(tokens, {0});

  const Values trie = make_trie(graph, read_ngrams(node, pool, columns));
  Value counts = ops::call_library(graph, "library.count_ngrams", {tokens, trie[0], trie[1]},
                                   {width, node.integer("max_skip_count")}, {DType::F32, {tokens.dim(0), width}});
  const std::string mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = ops::min(counts, 1.0);
  if (mode != "TF" && node.has("weights")) {
    const std::vector<float> weights = node.reals("weights");
    if (weights.size() != columns.size()) throw model_error("it needs a weight for each n-gram");
    const Tensor by_column = Tensor::filled({width}, Scalar::of_real(DType::F32, 1));
    for (size_t i = 0; i < weights.size(); ++i) by_column.mutable_data<float>()[columns[i]] = weights[i];
    counts = counts * ops::constant(graph, by_column);
  }
  return x.rank() == 1 ? ops::squeeze(counts, {0}) : counts;
}

}  // namespace

void add_ngram_converters(ConverterTable& table) { table.add("TfIdfVectorizer", 9, convert_tf_idf); }

}  // namespace ferrule::onnx
