#pragma once

#include "loop/simplify.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {

/// A matrix of a tile of queries, in scratch memory. A line holds one number for each of the tile's rows, in a few
/// vectors. It is laid out as [vector][line][lane], so several lines can be taken as one long vector.
struct Lines {
  int64_t count;
  int lanes;
  loop::Buffer memory;

  loop::Expr positions(const loop::Expr& line, const loop::Expr& vector, int lines = 1) const {
    return loop::ramp(loop::simplify((vector * count + line) * lanes), 1, lanes * lines);
  }
  loop::Expr operator()(const loop::Expr& line, const loop::Expr& vector, int lines = 1) const {
    return memory[positions(line, vector, lines)];
  }
  void set(loop::Builder& code, const loop::Expr& line, const loop::Expr& vector, const loop::Expr& value) const {
    code.store(memory, positions(line, vector, value.lanes() / lanes), value);
  }
};

/// Transposes between the rows of one vector and its lines. The rows wait in `room`, so that the code which reads or
/// writes one is not repeated for each lane.
class RowTransposer {
 public:
  /// Each row has `length` numbers, and `room` holds a row of `row_stride`, a multiple of `lanes`, for each lane.
  RowTransposer(loop::Builder& code, int lanes, loop::Expr length, loop::Buffer room, int64_t row_stride);

  using ReadRow = FunctionRef<loop::Expr(const loop::Expr& lane, const Lanes& columns)>;
  void take_rows(ReadRow read) const;
  using TakeLine = FunctionRef<void(const loop::Expr& line, const loop::Expr& value)>;
  /// Of the rows that were taken. The lines run on to a multiple of the lanes.
  void give_lines(TakeLine take) const;

  using ReadLine = FunctionRef<loop::Expr(const loop::Expr& line)>;
  void take_lines(ReadLine read) const;
  using TakeRow = FunctionRef<void(const loop::Expr& lane, const Lanes& columns, const loop::Expr& value)>;
  /// The first `count` rows of the lines that were taken.
  void give_rows(const loop::Expr& count, TakeRow take) const;

 private:
  loop::Expr in_room(const loop::Expr& lane, const loop::Expr& first) const;

  loop::Builder& code_;
  int lanes_;
  loop::Expr length_;
  loop::Buffer room_;
  int64_t row_stride_;
};

}  // namespace ferrule::cpu
