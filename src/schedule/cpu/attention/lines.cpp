#include "schedule/cpu/attention/lines.h"

#include "schedule/cpu/loop_nest.h"

namespace ferrule::cpu {

using loop::Expr;

RowTransposer::RowTransposer(loop::Builder& code, int lanes, Expr length, loop::Buffer room, int64_t row_stride)
    : code_(code), lanes_(lanes), length_(std::move(length)), room_(std::move(room)), row_stride_(row_stride) {}

Expr RowTransposer::in_room(const Expr& lane, const Expr& first) const {
  return loop::ramp(loop::simplify(lane * row_stride_ + first), 1, lanes_);
}

void RowTransposer::take_rows(ReadRow read) const {
  code_.repeat("lane", lanes_, [&](const Expr& lane) {
    for_each_vector(code_, 0, length_, lanes_, [&](const Lanes& columns) {
      code_.store(room_, in_room(lane, columns.first), read(lane, columns));
    });
  });
}

void RowTransposer::give_lines(TakeLine take) const {
  code_.range("first", 0, length_, lanes_, [&](const Expr& first) {
    std::vector<Expr> rows(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) rows[lane] = code_.let("row", room_[in_room(lane, first)]);
    const std::vector<Expr> lines = turned_over(code_, std::move(rows));
    for (int i = 0; i < lanes_; ++i) take(first + i, lines[i]);
  });
}

void RowTransposer::take_lines(ReadLine read) const {
  code_.range("first", 0, length_, lanes_, [&](const Expr& first) {
    std::vector<Expr> lines(lanes_);
    for (int i = 0; i < lanes_; ++i) lines[i] = code_.let("line", read(first + i));
    const std::vector<Expr> turned = turned_over(code_, std::move(lines));
    for (int lane = 0; lane < lanes_; ++lane) code_.store(room_, in_room(lane, first), turned[lane]);
  });
}

void RowTransposer::give_rows(const Expr& count, TakeRow take) const {
  code_.repeat("lane", count, [&](const Expr& lane) {
    for_each_vector(code_, 0, length_, lanes_,
                    [&](const Lanes& columns) { take(lane, columns, room_[in_room(lane, columns.first)]); });
  });
}

}  // namespace ferrule::cpu
