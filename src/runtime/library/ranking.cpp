#include "runtime/library/ranking.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/multiples.h"
#include "runtime/library/widest_vectors.h"

namespace ferrule::runtime {
namespace {

/// Elements are read this many at a time, and each has a bit in a mask.
constexpr int block_length = 32;
/// Up to this many entries, comparing all pairs in vectors beats a radix sort.
constexpr int64_t few_entries = 96;

constexpr auto lane_bits = [] {
  std::array<uint32_t, block_length> bits{};
  for (int lane = 0; lane < block_length; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

/// The better element has the lesser key. `flip` is -1 where the larger is the better, and otherwise 0.
/// No key is INT32_MIN or INT32_MAX.
int32_t ranking_key(float value, int32_t flip) {
  const auto bits = std::bit_cast<int32_t>(value + 0.0F);
  const int32_t magnitude = bits & INT32_MAX;
  constexpr auto infinity = std::bit_cast<int32_t>(std::numeric_limits<float>::infinity());
  return (magnitude > infinity ? INT32_MAX - 1 : magnitude ^ (bits >> 31)) ^ flip;
}

/// With twice as many groups as elements wanted, few of those share a group.
int64_t group_count(int64_t length, int64_t count) {
  return std::min(round_up(2 * count, block_length), length - length % block_length);
}

/// When more than this are collected, the worse ones are dropped. That bounds the memory on any order of elements.
int64_t most_entries(int64_t length, int64_t count) { return std::min(length, 4 * count + 1024); }

/// Deals the whole blocks of a row out to `groups` groups, lane by lane, and finds the least key of each.
void find_minima(std::span<const float> row, int32_t flip, int32_t* minima, int64_t groups) {
  std::fill_n(minima, groups, INT32_MAX);
  with_widest_vectors([=] {
    const float* end = row.data() + row.size() - row.size() % block_length;
    int64_t group = 0;
    for (const float* block = row.data(); block != end; block += block_length) {
#pragma GCC ivdep
      for (int i = 0; i < block_length; ++i) {
        const int32_t key = ranking_key(block[i], flip);
        const int32_t least = minima[group + i];
        minima[group + i] = key < least ? key : least;
      }
      group = group + block_length == groups ? 0 : group + block_length;
    }
  });
}

/// Bisects for a key, at most `high`, that `count` of the minima reach and not many more.
int32_t bisect_minima(std::span<const int32_t> minima, int64_t count, int32_t high) {
  return with_widest_vectors([=]() {
    int32_t least = INT32_MAX;
    int32_t greatest = INT32_MIN;
    for (size_t first = 0; first < minima.size(); first += block_length) {
      for (int i = 0; i < block_length; ++i) {
        least = std::min(least, minima[first + i]);
        greatest = std::max(greatest, minima[first + i]);
      }
    }
    int32_t bar = std::min(high, greatest);
    while (least < bar) {
      const auto middle = static_cast<int32_t>((int64_t{least} + bar) >> 1);
      int32_t reached = 0;
      for (size_t first = 0; first < minima.size(); first += block_length) {
        for (int i = 0; i < block_length; ++i) reached += minima[first + i] <= middle ? 1 : 0;
      }
      if (reached >= count && reached <= count + count / 8 + 2) return middle;
      bar = reached < count ? bar : middle;
      least = reached < count ? middle + 1 : least;
    }
    return bar;
  });
}

struct Hits {
  int64_t first;  ///< The start of a block.
  uint32_t lanes;
};

/// The next whole block, from `first` on, in which some keys are at most `bar`. If there is none, no lanes are set.
Hits next_hits(std::span<const float> row, int64_t first, int32_t flip, int32_t bar) {
  return with_widest_vectors([=] {
    Hits hits{first, 0};
    for (; hits.first + block_length <= std::ssize(row); hits.first += block_length) {
      uint32_t lanes = 0;
      for (int i = 0; i < block_length; ++i) {
        lanes |= lane_bits[i] & (ranking_key(row[hits.first + i], flip) <= bar ? UINT32_MAX : 0);
      }
      if (lanes != 0) return Hits{hits.first, lanes};
    }
    return hits;
  });
}

/// An entry's place is the number of lesser ones, which takes no branch to count.
void sort_by_counting(int64_t* entries, int64_t count, int64_t* sorted) {
  constexpr int step = 8;
  std::fill_n(entries + count, step, INT64_MAX);
  with_widest_vectors([=] {
    for (int64_t first = 0; first < count; first += step) {
      std::array<int64_t, step> places{};
      for (int64_t other = 0; other < count; ++other) {
        for (int i = 0; i < step; ++i) places[i] += entries[other] < entries[first + i] ? 1 : 0;
      }
      for (int i = 0; i < step; ++i) sorted[places[i]] = entries[first + i];
    }
  });
}

/// A stable radix sort by the upper halves, a byte at a time.
void sort_by_bytes(int64_t* entries, int64_t count, int64_t* spare, Progress& progress) {
  constexpr int bytes = 4;
  const auto byte_of = [](int64_t entry, int byte) { return ((entry ^ INT64_MIN) >> (32 + 8 * byte)) & 0xFF; };
  std::array<std::array<int32_t, 256>, bytes> starts{};
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
    for (int byte = 0; byte < bytes; ++byte) ++starts[byte][byte_of(entries[i], byte)];
  }
  for (int byte = 0; byte < bytes; ++byte) {
    progress.add(count);
    int32_t total = 0;
    for (int32_t& start : starts[byte]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[byte][byte_of(entries[i], byte)]++] = entries[i];
    std::swap(entries, spare);
  }
}

constexpr int rows_side_by_side = 16;
constexpr int64_t longest_short_row = 256;
constexpr int64_t most_places = 8;

template <typename T>
using ForEachRow = std::array<T, rows_side_by_side>;

/// An insertion sort with a row in each lane. Gives the positions of the best `count` from place 1 on.
void insert_columns(std::span<const ForEachRow<float>> columns, int64_t count, int32_t flip,
                    ForEachRow<int32_t>* positions) {
  // Nothing beats place 0, and anything beats a place that is still empty.
  alignas(64) std::array<ForEachRow<int32_t>, most_places + 1> best;
  for (int64_t place = 0; place <= count; ++place) best[place].fill(place == 0 ? INT32_MIN : INT32_MAX);
  with_widest_vectors([=, keys = best.data()] {
    for (int32_t column = 0; column < std::ssize(columns); ++column) {
      for (int64_t place = count; place > 0; --place) {
#pragma GCC ivdep
        for (int i = 0; i < rows_side_by_side; ++i) {
          const int32_t key = ranking_key(columns[column][i], flip);
          const int32_t above = keys[place - 1][i];
          const int32_t here = keys[place][i];
          const int32_t position_above = positions[place - 1][i];
          const int32_t position_here = positions[place][i];
          const int32_t entering = key < above ? position_above : column;
          positions[place][i] = position_here ^ ((position_here ^ entering) & (key < here ? -1 : 0));
          keys[place][i] = std::min(here, std::max(key, above));
        }
      }
    }
  });
}

}  // namespace

bool suits_short_rows(int64_t rows, int64_t length, int64_t count) {
  // The work grows with both the length and the count, where a Ranking takes about the same time for any short row.
  return rows >= rows_side_by_side / 2 && length <= longest_short_row && count <= most_places &&
         length * (count + 3) <= 1200;
}

void rank_short_rows(std::span<const float> rows, int64_t length, int64_t count, bool wants_largest,
                     int64_t* positions) {
  Progress progress;
  const int64_t row_count = std::ssize(rows) / length;
  alignas(64) std::array<ForEachRow<float>, longest_short_row> columns;
  alignas(64) std::array<ForEachRow<int32_t>, most_places + 1> best{};
  for (int64_t first = 0; first < row_count; first += rows_side_by_side) {
    progress.add(length);
    for (int i = 0; i < rows_side_by_side; ++i) {
      // Lanes past the end repeat the last row.
      const float* row = &rows[std::min(first + i, row_count - 1) * length];
#pragma GCC unroll 4
      for (int64_t column = 0; column < length; ++column) columns[column][i] = row[column];
    }
    insert_columns(std::span(columns).first(length), count, wants_largest ? -1 : 0, best.data());
    for (int i = 0; i < rows_side_by_side && first + i < row_count; ++i) {
      for (int64_t place = 1; place <= count; ++place) *positions++ = best[place][i];
    }
  }
}

int64_t Ranking::scratch_bytes(int64_t length, int64_t count) {
  return group_count(length, count) * int64_t{sizeof(int32_t)} +
         2 * (most_entries(length, count) + block_length) * int64_t{sizeof(int64_t)};
}

void Ranking::admit_only_better_than(float value) { worst_admitted_ = ranking_key(value, flip_) - 1; }

int64_t Ranking::rank(std::span<const float> row, int64_t count) {
  progress_.add(std::ssize(row) / 8 + 8);
  // The spare room takes the rest of a block, or the padding of a sort.
  const size_t room = most_entries(std::ssize(row), count) + block_length + 8;
  if (entries_.size() < room) {
    entries_.resize(room);
    spare_entries_.resize(room);
  }
  collect(row, count, admits_few_ ? worst_admitted_ : find_bar(row, count));
  admits_few_ = entry_count_ < count;
  sort_entries();
  return std::min(count, entry_count_);
}

/// If `count` groups each have a key that is at most the bar, then so have the best `count` elements.
int32_t Ranking::find_bar(std::span<const float> row, int64_t count) {
  const int64_t groups = group_count(std::ssize(row), count);
  if (groups < count) return worst_admitted_;
  minima_.resize(groups);
  find_minima(row, flip_, minima_.data(), groups);
  return bisect_minima(minima_, count, worst_admitted_);
}

void Ranking::collect(std::span<const float> row, int64_t count, int32_t bar) {
  const int64_t most = most_entries(std::ssize(row), count);
  const auto entry_at = [row, flip = flip_](int64_t i) { return int64_t{ranking_key(row[i], flip)} << 32 | i; };
  int64_t found = 0;
  Hits hits = next_hits(row, 0, flip_, bar);
  for (; hits.lanes != 0; hits = next_hits(row, hits.first + block_length, flip_, bar)) {
    for (; hits.lanes != 0; hits.lanes &= hits.lanes - 1) {
      entries_[found++] = entry_at(hits.first + std::countr_zero(hits.lanes));
    }
    if (found <= most) continue;
    entry_count_ = found;
    sort_entries();
    found = count;
    // A later element must beat the worst of these, since it would lose a tie.
    bar = static_cast<int32_t>(entries_[count - 1] >> 32) - 1;
  }
  for (int64_t i = std::ssize(row) - std::ssize(row) % block_length; i < std::ssize(row); ++i) {
    entries_[found] = entry_at(i);
    found += entries_[found] >> 32 <= bar ? 1 : 0;
  }
  entry_count_ = found;
}

void Ranking::sort_entries() {
  if (entry_count_ > few_entries) return sort_by_bytes(entries_.data(), entry_count_, spare_entries_.data(), progress_);
  sort_by_counting(entries_.data(), entry_count_, spare_entries_.data());
  entries_.swap(spare_entries_);
}

}  // namespace ferrule::runtime
