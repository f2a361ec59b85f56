#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "runtime/execution/calling_run.h"

namespace ferrule::runtime {

/// Finds the best few of a row of floats, in about two passes of vector code. The order is that of `sort_key`, and ties
/// go to the earlier element. One Ranking serves many rows, on one thread.
class Ranking {
 public:
  static constexpr int64_t max_length = std::numeric_limits<int32_t>::max();

  /// The most memory that it takes to rank `count` elements of a row.
  static int64_t scratch_bytes(int64_t length, int64_t count);

  Ranking(bool wants_largest, Progress& progress) : flip_(wants_largest ? -1 : 0), progress_(progress) {}

  /// From now on only elements that are better than `value` are ranked.
  void admit_only_better_than(float value);
  /// Ranks the best `count` elements, from 1 to the whole row. Returns how many of them are admitted.
  int64_t rank(std::span<const float> row, int64_t count);
  /// Where the element of this rank lies in the row. The best has rank 0.
  int64_t position(int64_t rank) const { return entries_[rank] & max_length; }

 private:
  int32_t find_bar(std::span<const float> row, int64_t count);
  void collect(std::span<const float> row, int64_t count, int32_t bar);
  void sort_entries();

  int32_t flip_;
  int32_t worst_admitted_ = std::numeric_limits<int32_t>::max();
  /// Whether the last row had fewer admitted elements than were wanted. The next then likely needs no bar of its own.
  bool admits_few_ = false;
  Progress& progress_;
  std::vector<int32_t> minima_;
  /// A key in the upper half and a position in the lower. The first `entry_count_` are in use.
  std::vector<int64_t> entries_;
  std::vector<int64_t> spare_entries_;
  int64_t entry_count_ = 0;
};

/// Whether `rank_short_rows` takes these sizes, and is the faster.
bool suits_short_rows(int64_t rows, int64_t length, int64_t count);
/// Writes the positions of the best `count` elements of each row, in the order of a Ranking.
void rank_short_rows(std::span<const float> rows, int64_t length, int64_t count, bool wants_largest,
                     int64_t* positions);

}  // namespace ferrule::runtime
