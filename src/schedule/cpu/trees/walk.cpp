#include "schedule/cpu/trees/walk.h"

#include <algorithm>
#include <bit>

#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// A step waits for about twelve cycles, and a core can start one in each.
constexpr int interleaved_walks = 12;
/// Trees no deeper than this are walked to the end in one pass.
constexpr int64_t max_single_pass_depth = 8;
constexpr int64_t steps_per_pass = 5;
/// An entry of the list of walks has its slot in the low half, and its row in the high half.
constexpr int slot_bits = 16;
constexpr int slot_mask = (1 << slot_bits) - 1;
/// A tile has as many trees as fill these slots. One more stays at a leaf, and pads the list of walks.
constexpr int64_t tile_slots = TreeWalk::max_rows;

/// For each node, the most splits between it and a leaf.
std::vector<int32_t> heights_of(const Forest& forest) {
  std::vector<int32_t> heights(forest.leaf_count());
  for (const Forest::Split& split : forest.splits)
    heights.push_back(1 + std::max(heights[split.left], heights[split.right]));
  return heights;
}

/// A node in memory is two words: a threshold, and a link. The low bits of the link are the column, and the high bits
/// are the distance to the left child, which the right one follows. A leaf has the link 0, so it compares the key 0 and
/// stays where it is. In place of a threshold it has its value or, if it has several, its number.
struct Records {
  std::vector<uint64_t> words;
  std::vector<uint32_t> roots;
};

Records lay_out_records(const Forest& forest, int column_bits) {
  // Parents come before their children, so each subtree lies in one piece and no link leads back. The first pair is a
  // leaf. A root is written twice, so that no pair crosses a cache line.
  std::vector<int32_t> nodes{0, 0};
  std::vector<int64_t> children(forest.node_count());
  std::vector<int64_t> root_records(forest.node_count(), -1);
  for (const int32_t root : forest.roots) root_records[root] = 0;
  for (auto node = static_cast<int32_t>(forest.node_count() - 1); node >= 0; --node) {
    if (root_records[node] == 0) {
      root_records[node] = std::ssize(nodes);
      nodes.insert(nodes.end(), 2, node);
    }
    if (forest.is_leaf(node)) continue;
    children[node] = std::ssize(nodes);
    nodes.insert(nodes.end(), {forest.split(node).left, forest.split(node).right});
  }

  Records records;
  for (int64_t at = 0; at < std::ssize(nodes); ++at) {
    const int32_t node = nodes[at];
    if (forest.is_leaf(node)) {
      records.words.insert(records.words.end(), {forest.width() == 1 ? forest.leaves.at(node).bits() : node, 0});
    } else {
      const auto link = static_cast<uint64_t>(children[node] - at) << column_bits | forest.split(node).column;
      records.words.insert(records.words.end(), {forest.split(node).threshold, link});
    }
  }
  for (const int32_t root : forest.roots) records.roots.push_back(static_cast<uint32_t>(root_records[root]));
  return records;
}

Expr as_int64(const Expr& x) { return loop::cast(DType::I64, x); }
Expr as_uint32(const Expr& x) { return loop::cast(DType::U32, x); }

}  // namespace

/// Some trees of one group, and all the rows of a block. Each pair of those has a slot, tree by tree.
struct TreeWalk::Tile {
  const RowBlock& rows;
  Expr group;
  Expr first_tree;
  Expr trees;
  loop::Buffer positions;  ///< The record that each slot has got to.
  loop::Buffer walks;      ///< The list of those that have not ended.

  Expr size() const { return trees * rows.count; }
};

TreeWalk::TreeWalk(KernelWriter& kernel, const Forest& forest)
    : kernel_(kernel),
      forest_(forest),
      depth_(std::ranges::max(heights_of(forest))),
      steps_(depth_ <= max_single_pass_depth ? depth_ : steps_per_pass),
      column_bits_(static_cast<int>(std::bit_width<uint64_t>(forest.columns.count() - 1))),
      leaves_{kernel.weight({forest.leaves}), forest.dtype()} {
  const auto [words, roots] = lay_out_records(forest, column_bits_);
  const bool is_narrow = forest.key_dtype() == DType::U32 && std::ranges::max(words) <= UINT32_MAX;
  records_ = is_narrow ? table_of(kernel, DType::U32, std::vector<uint32_t>(words.begin(), words.end()))
                       : table_of(kernel, DType::U64, words);
  roots_ = table_of(kernel, DType::U32, roots);
}

int64_t TreeWalk::scratch_size() { return 2 * (tile_slots + interleaved_walks); }

void TreeWalk::write(const RowBlock& rows, const loop::Buffer& scratch) const {
  // The walks of a single row share its keys, which leaves a register for each.
  kernel_.code.when(
      rows.count == 1, [&] { write_tiles({rows.first, int64_t{1}, rows.keys}, scratch); },
      [&] { write_tiles(rows, scratch); });
}

void TreeWalk::write_tiles(const RowBlock& rows, const loop::Buffer& scratch) const {
  loop::Builder& code = kernel_.code;
  const int64_t trees = forest_.trees_per_group();
  const Expr trees_per_tile = code.let("trees_per_tile", loop::floor_div(tile_slots, rows.count));
  code.grid({forest_.groups, loop::ceil_div(trees, trees_per_tile)}, [&](const Index& at) {
    const Expr first = code.let("first_tree", at[1] * trees_per_tile);
    const Tile tile{rows,    at[0],
                    first,   code.let("trees", loop::min(trees_per_tile, trees - first)),
                    scratch, scratch.advanced(scratch_size() / 2)};
    start(tile);
    const Expr remaining = code.local("remaining", tile.size());
    if (steps_ == depth_) {
      take_steps(tile, remaining);
    } else {
      code.repeat_while(remaining > 0, [&] { take_steps(tile, remaining); });
    }
    combine_leaves(tile);
  });
}

void TreeWalk::start(const Tile& tile) const {
  loop::Builder& code = kernel_.code;
  const loop::Buffer roots = roots_.advanced(tile.group * forest_.trees_per_group() + tile.first_tree);
  code.repeat("tree", tile.trees, [&](const Expr& tree) {
    const Expr root = code.let("root", roots[tree]);
    const Expr first = code.let("first_slot", tree * tile.rows.count);
    code.repeat("row", tile.rows.count, [&](const Expr& row) {
      code.store(tile.positions, first + row, root);
      code.store(tile.walks, first + row, as_uint32(first + row * ((1 << slot_bits) + 1)));
    });
  });
  code.store(tile.positions, tile_slots, as_uint32(0));
}

void TreeWalk::take_steps(const Tile& tile, const Expr& remaining) const {
  loop::Builder& code = kernel_.code;
  const Expr count = code.let("count", remaining);
  for (int i = 0; i + 1 < interleaved_walks; ++i) code.store(tile.walks, count + i, as_uint32(tile_slots));
  code.assign(remaining, int64_t{0});

  code.range("walk", 0, count, interleaved_walks, [&](const Expr& first) {
    std::vector<Expr> positions;
    std::vector<loop::Buffer> keys;
    for (int i = 0; i < interleaved_walks; ++i) {
      const Expr walk = code.let("walk", as_int64(tile.walks[first + i]));
      positions.push_back(code.local("position", as_int64(tile.positions[walk & slot_mask])));
      const Expr row = tile.rows.count.is(1) ? int64_t{0} : walk >> slot_bits;
      const Expr row_keys = tile.rows.keys.advanced(row * forest_.columns.count()).pointer;
      keys.push_back({code.let("keys", row_keys), forest_.key_dtype()});
    }
    code.repeat("step", steps_, [&](const Expr& /*step*/) {
      for (int i = 0; i < interleaved_walks; ++i) {
        const Expr link = code.let("link", as_int64(link_at(positions[i])));
        const Expr key = keys[i][link & ((int64_t{1} << column_bits_) - 1)];
        const Expr goes_right = loop::cast(key.dtype(), threshold_at(positions[i])) < key;
        code.assign(positions[i], positions[i] + (link >> column_bits_) + as_int64(goes_right));
      }
    });
    for (int i = 0; i < interleaved_walks; ++i) {
      const Expr walk = code.let("walk", tile.walks[first + i]);
      code.store(tile.positions, as_int64(walk) & slot_mask, as_uint32(positions[i]));
      if (steps_ == depth_) continue;
      code.store(tile.walks, remaining, walk);
      code.assign(remaining, remaining + as_int64(link_at(positions[i]) != 0));
    }
  });
}

void TreeWalk::combine_leaves(const Tile& tile) const {
  loop::Builder& code = kernel_.code;
  const int64_t width = forest_.width();
  const Expr identity = identity_element(forest_.combine, forest_.dtype());
  code.repeat("row", tile.rows.count, [&](const Expr& row) {
    const loop::Buffer totals =
        kernel_.result.buffer().advanced(kernel_.result.offset({tile.rows.first + row, tile.group * width}));
    for_each_vector(code, 0, width, lanes_along(width, kernel_.lanes()), [&](const Lanes& lanes) {
      const Expr total =
          code.local("total", loop::if_then_else(tile.first_tree == 0, loop::splat(identity, lanes.count),
                                                 totals.load(lanes.positions(), lanes.mask)));
      code.repeat("tree", tile.trees, [&](const Expr& tree) {
        const Expr leaf = threshold_at(as_int64(tile.positions[tree * tile.rows.count + row]));
        const Expr values = width == 1 ? loop::bitcast(forest_.dtype(), loop::cast(forest_.key_dtype(), leaf))
                                       : leaves_.load(lanes.positions(as_int64(leaf) * width), lanes.mask);
        code.assign(total, loop::apply(forest_.combine, {total, values}));
      });
      code.store(totals, lanes.positions(), total, lanes.mask);
    });
  });
}

int64_t walk_cycles(const Forest& forest) {
  const std::vector<int32_t> heights = heights_of(forest);
  // A deep tree's longest path is far longer than its usual ones.
  constexpr int32_t most_usual_steps = 16;
  constexpr int64_t cycles_around_steps = 6;
  int64_t cycles = 0;
  for (const int32_t root : forest.roots) cycles += cycles_around_steps + std::min(heights[root], most_usual_steps);
  return cycles;
}

}  // namespace ferrule::cpu
