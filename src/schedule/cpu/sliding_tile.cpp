#include "schedule/cpu/sliding_tile.h"

#include <algorithm>
#include <set>

#include "base/multiples.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

int64_t best_number_of_windows(const Dim& outputs, int64_t most) {
  const auto cost = [size = outputs.integer().value_or(0)](int64_t tile) { return ceil_div(size, tile) * (tile + 1); };
  int64_t best = most;
  for (int64_t tile = most - 1; tile >= 1; --tile) best = cost(tile) < cost(best) ? tile : best;
  return best;
}

}  // namespace

SlidingTile::SlidingTile(const ops::WindowAxis& axis, int64_t most_windows)
    : axis_(axis), windows_(best_number_of_windows(axis.output(), most_windows)) {
  std::set<int64_t> positions;
  for (int64_t i = 0; i < windows_; ++i) {
    for (int64_t tap = 0; tap < taps(); ++tap) positions.insert(position_of(i, tap));
  }
  positions_.assign(positions.begin(), positions.end());
}

void SlidingTile::add_taps(loop::Builder& code, Accumulators& totals, FunctionRef<Expr(int64_t)> input,
                           FunctionRef<Expr(int64_t)> weight) const {
  // A weight is loaded when the first window needs it, so many taps take no more registers than a few.
  std::vector<Expr> weights(taps());
  const auto weighted = [&](const Expr& value, int64_t tap) {
    if (!weights[tap].defined()) weights[tap] = weight(tap);
    if (!weights[tap].defined()) return value;
    weights[tap] = code.let("weight", weights[tap]);
    return value * weights[tap];
  };
  // Position by position, so that each input is finished with before the next takes a register.
  for (int64_t place = 0; place < std::ssize(positions_); ++place) {
    const Expr value = code.let("value", input(place));
    for (int64_t i = 0; i < windows_; ++i) {
      for (int64_t tap = 0; tap < taps(); ++tap) {
        if (position_of(i, tap) == positions_[place]) totals.add(i, weighted(value, tap));
      }
    }
    if (taps() > positions_in_step && (place + 1) % positions_in_step == 0) totals.end_step(positions_in_step);
  }
  totals.end_step(std::min(taps(), positions_in_step));
}

}  // namespace ferrule::cpu
