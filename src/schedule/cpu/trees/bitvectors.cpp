#include "schedule/cpu/trees/bitvectors.h"

#include <algorithm>

#include "schedule/cpu/loop_nest.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

constexpr int word_bits = 32;
/// Each split is loaded once for this many vectors of rows.
constexpr int block_vectors = 8;
/// Past this many leaves a walk is always quicker.
constexpr int64_t max_tree_leaves = 512;
/// The tables grow with the cycles of a block, and a forest that shares its nodes can make those any number.
constexpr int64_t max_block_cycles = 1 << 24;
constexpr int transpose_side = 8;

/// For each node, the leaves under it once shared nodes are written out, up to just past the limit.
std::vector<int64_t> leaves_under(const Forest& forest) {
  std::vector<int64_t> counts(forest.leaf_count(), 1);
  for (const Forest::Split& split : forest.splits) {
    counts.push_back(std::min(counts[split.left] + counts[split.right], max_tree_leaves + 1));
  }
  return counts;
}

int64_t words_for(int64_t leaves) { return (leaves + word_bits - 1) / word_bits; }

/// AVX2 compares only signed integers.
constexpr uint32_t to_signed_order = 1U << 31;

struct WordSplit {
  uint32_t first_key;  ///< Of its column.
  uint32_t threshold;
  uint32_t cleared;  ///< The bits of the leaves on its left.
};

struct Word {
  bool starts_tree = false;
  std::vector<WordSplit> splits;
  std::vector<int32_t> leaves;
};

/// Adds the subtree at `node` to the words of its tree, and returns the number of leaves that they then have.
int64_t add_subtree(const Forest& forest, int32_t node, int64_t rows, int64_t first, std::span<Word> words) {
  if (forest.is_leaf(node)) {
    words[first / word_bits].leaves.push_back(node);
    return first + 1;
  }
  const Forest::Split& split = forest.split(node);
  const int64_t middle = add_subtree(forest, split.left, rows, first, words);
  for (int64_t word = first / word_bits; word * word_bits < middle; ++word) {
    const auto below = [&](int64_t leaf) {
      return (uint64_t{1} << std::clamp<int64_t>(leaf - word * word_bits, 0, word_bits)) - 1;
    };
    words[word].splits.push_back({static_cast<uint32_t>(split.column * rows),
                                  static_cast<uint32_t>(split.threshold) ^ to_signed_order,
                                  static_cast<uint32_t>(below(middle) - below(first))});
  }
  return add_subtree(forest, split.right, rows, middle, words);
}

/// The exponent of the lowest bit, once that is a float. Modulo 32 it is one less than the bit's position.
Expr lowest_bit_exponent(const Expr& bits) {
  return loop::bitcast(DType::I32, loop::cast(DType::F32, bits & -bits)) >> 23;
}

/// The values of a word's leaves, in the order that `lowest_bit_exponent` indexes.
void append_values(const Forest& forest, const Word& word, std::vector<float>& values) {
  for (int64_t i = 0; i < forest.width(); ++i) {
    for (int exponent = 0; exponent < word_bits; ++exponent) {
      const size_t bit = (exponent + 1) % word_bits;
      values.push_back(bit < word.leaves.size() ? forest.leaves.get<float>(word.leaves[bit] * forest.width() + i) : 0);
    }
  }
}

int64_t padded_columns(const Forest& forest) {
  return (forest.columns.count() + transpose_side - 1) / transpose_side * transpose_side;
}

}  // namespace

int64_t TreeBitvectors::block_rows(const KernelWriter& kernel) { return block_vectors * kernel.lanes(); }

std::optional<int64_t> TreeBitvectors::block_cycles(const KernelWriter& kernel, const Forest& forest) {
  const std::vector<int64_t> leaves = leaves_under(forest);
  const int64_t keys = forest.columns.count() * block_rows(kernel);
  if (forest.dtype() != DType::F32 || keys * bytes_of(DType::U32) > kernel.target.l2_bytes) return std::nullopt;
  // These figures are from timings on Zen 5.
  const int64_t lookup_cycles = kernel.lanes() >= 16 ? 2 : kernel.lanes() >= 8 ? 6 : 16;
  int64_t cycles = keys / 2;
  for (const int32_t root : forest.roots) {
    if (leaves[root] > max_tree_leaves) return std::nullopt;
    cycles += block_vectors * (leaves[root] * 3 / 4 + words_for(leaves[root]) * (4 + forest.width() * lookup_cycles));
    if (cycles > max_block_cycles) return std::nullopt;
  }
  return cycles;
}

TreeBitvectors::TreeBitvectors(KernelWriter& kernel, const Forest& forest)
    : kernel_(kernel), forest_(forest), rows_(block_rows(kernel)) {
  const std::vector<int64_t> leaves = leaves_under(forest);
  std::vector<Word> words;
  std::vector<int32_t> first_words;
  for (int64_t tree = 0; tree < std::ssize(forest.roots); ++tree) {
    const auto first = static_cast<int32_t>(words.size());
    if (tree % forest.trees_per_group() == 0) first_words.push_back(first);
    words.resize(first + words_for(leaves[forest.roots[tree]]));
    words[first].starts_tree = true;
    add_subtree(forest, forest.roots[tree], rows_, 0, std::span(words).subspan(first));
  }
  first_words.push_back(static_cast<int32_t>(words.size()));
  has_long_trees_ = words.size() > forest.roots.size();

  std::vector<int32_t> first_splits{0};
  std::vector<int32_t> starts_tree;
  std::vector<WordSplit> splits;
  std::vector<float> values;
  for (const Word& word : words) {
    splits.insert(splits.end(), word.splits.begin(), word.splits.end());
    first_splits.push_back(static_cast<int32_t>(splits.size()));
    starts_tree.push_back(word.starts_tree ? -1 : 0);
    append_values(forest, word, values);
  }
  first_words_ = table_of(kernel, DType::I32, first_words);
  first_splits_ = table_of(kernel, DType::I32, first_splits);
  starts_tree_ = table_of(kernel, DType::I32, starts_tree);
  splits_ = table_of(kernel, DType::I32, splits);
  values_ = table_of(kernel, DType::F32, values);
}

int64_t TreeBitvectors::scratch_size() const { return (padded_columns(forest_) + forest_.width()) * rows_; }

Expr TreeBitvectors::lanes_of(int64_t vector, const Expr& offset) const {
  return loop::ramp(offset + vector * kernel_.lanes(), 1, kernel_.lanes());
}

void TreeBitvectors::write(const RowBlock& rows, const loop::Buffer& scratch) const {
  loop::Builder& code = kernel_.code;
  const loop::Buffer keys{scratch.pointer, DType::I32};
  const loop::Buffer totals{keys.advanced(padded_columns(forest_) * rows_).pointer, DType::F32};
  const int64_t width = forest_.width();
  const Expr all_leaves = loop::integer_constant({DType::I32, kernel_.lanes()}, -1);
  transpose_keys(rows.keys, keys);

  code.repeat("group", forest_.groups, [&](const Expr& group) {
    code.range("total", 0, width * rows_, kernel_.lanes(), [&](const Expr& first) {
      code.store(totals, lanes_of(0, first),
                 loop::splat(identity_element(forest_.combine, DType::F32), kernel_.lanes()));
    });
    // A row that has found its leaf has none in the later words of that tree.
    std::vector<Expr> is_searching;
    for (int v = 0; v < block_vectors; ++v) is_searching.push_back(code.local("is_searching", all_leaves));
    code.range("word", first_words_[group], first_words_[group + 1], 1, [&](const Expr& word) {
      std::vector<Expr> starts;
      std::vector<Expr> bits;
      for (int v = 0; v < block_vectors; ++v) {
        starts.push_back(code.let("start", has_long_trees_ ? is_searching[v] | starts_tree_[word] : all_leaves));
        bits.push_back(code.local("bits", starts.back()));
      }
      apply_splits(word, keys, bits);
      combine_leaves(word, bits, totals);
      for (int v = 0; v < block_vectors && has_long_trees_; ++v) {
        code.assign(is_searching[v], loop::select(bits[v] == 0, starts[v], 0));
      }
    });
    code.grid({rows.count, width}, [&](const Index& at) {
      const Expr place = kernel_.result.offset({rows.first + at[0], group * width + at[1]});
      code.store(kernel_.result.buffer(), place, totals[at[1] * rows_ + at[0]]);
    });
  });
}

void TreeBitvectors::transpose_keys(const loop::Buffer& by_row, const loop::Buffer& by_column) const {
  loop::Builder& code = kernel_.code;
  const int side = std::min(transpose_side, kernel_.lanes());
  const int64_t columns = forest_.columns.count();
  code.range("column", 0, columns, side, [&](const Expr& column) {
    code.range("row", 0, rows_, side, [&](const Expr& row) {
      std::vector<Expr> tile;
      for (int i = 0; i < side; ++i)
        tile.push_back(code.let("keys", by_row[loop::ramp((row + i) * columns + column, 1, side)]));
      tile = turned_over(code, std::move(tile));
      for (int i = 0; i < side; ++i) {
        code.store(by_column, loop::ramp((column + i) * rows_ + row, 1, side),
                   loop::bitcast(DType::I32, tile[i]) ^ INT32_MIN);
      }
    });
  });
}

void TreeBitvectors::apply_splits(const Expr& word, const loop::Buffer& keys, const std::vector<Expr>& bits) const {
  loop::Builder& code = kernel_.code;
  constexpr int64_t fields = sizeof(WordSplit) / sizeof(int32_t);
  code.range("split", first_splits_[word] * fields, first_splits_[word + 1] * fields, fields, [&](const Expr& split) {
    const Expr first_key = code.let("first_key", loop::cast(DType::I64, splits_[split]));
    const Expr threshold = code.let("threshold", loop::splat(splits_[split + 1], kernel_.lanes()));
    const Expr cleared = code.let("cleared", loop::splat(splits_[split + 2], kernel_.lanes()));
    for (int v = 0; v < block_vectors; ++v) {
      const Expr goes_right = keys[lanes_of(v, first_key)] > threshold;
      // AVX-512 masks an instruction for free, and elsewhere a comparison gives a vector to combine.
      code.assign(bits[v], kernel_.lanes() >= 16 ? loop::select(goes_right, bits[v] & ~cleared, bits[v])
                                                 : bits[v] & ~loop::select(goes_right, cleared, 0));
    }
  });
}

void TreeBitvectors::combine_leaves(const Expr& word, const std::vector<Expr>& bits, const loop::Buffer& totals) const {
  loop::Builder& code = kernel_.code;
  std::vector<Expr> exponents;
  for (const Expr& vector : bits) exponents.push_back(code.let("exponent", lowest_bit_exponent(vector)));
  code.repeat("value", forest_.width(), [&](const Expr& i) {
    const Expr table = code.let("table", values_[loop::ramp((word * forest_.width() + i) * word_bits, 1, word_bits)]);
    for (int v = 0; v < block_vectors; ++v) {
      const Expr place = lanes_of(v, i * rows_);
      const Expr total = loop::apply(forest_.combine, {totals[place], loop::permute(table, exponents[v])});
      code.store(totals, place, has_long_trees_ ? loop::select(bits[v] != 0, total, totals[place]) : total);
    }
  });
}

}  // namespace ferrule::cpu
