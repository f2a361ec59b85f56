#include "schedule/cpu/paired/rows.h"

#include <array>
#include <cmath>

#include "base/multiples.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;

// Rows are scaled to between this and twice this, as a share of the weights' mean magnitude. That lets the most pass.
constexpr double least_scaled_mean = 0.35;
// A row that would need more fails, since its squares may underflow.
constexpr double largest_row_factor = 0x1p60;
constexpr int64_t floats_beside_row = 2;  // Its correction and its scale.
constexpr int64_t terms_of_risk = 3;
constexpr int64_t float32_exponent_bits = 0x7f800000;

Expr float32(double value) { return loop::constant(DType::F32, value); }
Expr sum_of_lanes(const Expr& vector) { return loop::combine_lanes(loop::Operation::SumLanes, vector); }

/// Gathers a row into one line of memory, and measures it on the way.
class LineReader final : public RowReader {
 public:
  LineReader(loop::Builder& code, const PairedWeights& weights, Buffer line, int lanes)
      : code_(code),
        weights_(weights),
        line_(std::move(line)),
        masses_(code.local("mass", loop::constant({DType::F32, lanes}, 0))),
        energies_(code.local("energy", loop::constant({DType::F32, lanes}, 0))) {}

  void accumulate(std::span<const Buffer> rows, const Expr&, const Expr& first, const Expr& steps,
                  const Expr&) override {
    for_each_vector(code_, 0, steps, masses_.lanes(), [&](const Lanes& lanes) {
      const Expr x = code_.let("x", rows[0].load(lanes.positions(), lanes.mask));
      const Expr at = lanes.positions(first);
      code_.store(line_, at, x, lanes.mask);
      code_.assign(masses_, loop::multiply_add(loop::abs(x), weights_.live_scales[at], masses_));
      const Expr scaled = code_.let("scaled", x * weights_.step_scales[at]);
      code_.assign(energies_, loop::multiply_add(scaled, scaled, energies_));
    });
  }

  Expr mass() const { return sum_of_lanes(masses_); }
  Expr energy() const { return sum_of_lanes(energies_); }

 private:
  loop::Builder& code_;
  const PairedWeights& weights_;
  Buffer line_;
  Expr masses_;
  Expr energies_;
};

/// The first or second factor of each pair in two vectors, in two lanes each. No element leaves its 16 bytes.
Expr factors_of_pairs(const std::vector<Expr>& vectors, int factor) {
  const int lanes = vectors[0].lanes();
  std::vector<int> order(lanes);
  for (int i = 0; i < lanes; ++i) order[i] = i % steps_per_pair / 2 * lanes + i - i % steps_per_pair + factor;
  return loop::shuffle(vectors, order);
}

}  // namespace

Dim PairedRows::room_for(const PairedPlan& plan, const Dim& tiles) {
  return tiles * round_up(plan.tile.rows * (plan.padded_depth() + floats_beside_row) + terms_of_risk, cache_line_words);
}

PairedRows::PairedRows(loop::Builder& code, const PairedPlan& plan, const PairedWeights& weights, const Buffer& memory,
                       Expr tiles)
    : code_(code),
      plan_(plan),
      weights_(weights),
      tiles_(std::move(tiles)),
      items_(memory),
      corrections_(items_.advanced(tiles_ * plan.tile.rows * plan.padded_depth())),
      scales_(corrections_.advanced(tiles_ * plan.tile.rows)),
      risks_(scales_.advanced(tiles_ * plan.tile.rows)) {}

Buffer PairedRows::start_of(const Expr& block, const Expr& tile, const Expr& row) const {
  const Expr offset = (block * tiles_ + tile) * (plan_.tile.rows * plan_.block_steps) + row * steps_per_pair;
  return {code_.let("start", items_.advanced(offset).pointer)};
}

void PairedRows::copy_tile(const Expr& tile, const Buffer& line,
                           FunctionRef<Product::Walk(const Expr& row)> locate) const {
  const int lanes = plan_.tile.lanes;
  code_.range("padding", plan_.depth - plan_.depth % lanes, plan_.padded_depth(), lanes, [&](const Expr& first) {
    code_.store(line, loop::ramp(first, 1, lanes), loop::constant({DType::F32, lanes}, 0));
  });
  std::array<Expr, terms_of_risk> worst;
  for (Expr& term : worst) term = code_.local("worst", float32(0));
  code_.repeat("row", plan_.tile.rows, [&](const Expr& row) {
    const RowRisk risk = copy_row(tile, row, line, locate(tile * plan_.tile.rows + row));
    const std::array terms{risk.norm, risk.drift, risk.unit};
    for (int64_t i = 0; i < terms_of_risk; ++i) code_.assign(worst[i], loop::max(worst[i], terms[i]));
  });
  for (int64_t i = 0; i < terms_of_risk; ++i) code_.store(risks_, tile * terms_of_risk + i, worst[i]);
}

RowRisk PairedRows::risk(const Expr& tile) const {
  const Expr first = tile * terms_of_risk;
  return {risks_[first], risks_[first + 1], risks_[first + 2]};
}

RowRisk PairedRows::copy_row(const Expr& tile, const Expr& row, const Buffer& line, const Product::Walk& walk) const {
  LineReader reader(code_, weights_, line, 2 * plan_.tile.lanes);
  walk(reader);
  const Expr mass = code_.let("mass", reader.mass());
  const Expr norm = code_.let("norm", loop::apply(loop::Operation::Sqrt, {reader.energy()}));

  const double scaled_mass = least_scaled_mean * paired_magnitude * static_cast<double>(plan_.depth);
  const Expr wanted = code_.let("wanted", mass * float32(1 / scaled_mass));
  const Expr is_scaled = code_.let("is_scaled", wanted >= float32(1 / largest_row_factor) && wanted < float32(2));
  const Expr exponent = loop::bitcast(DType::I32, wanted) & loop::integer_constant(DType::I32, float32_exponent_bits);
  const Expr scale = code_.let("scale", loop::select(is_scaled, loop::bitcast(DType::F32, exponent), float32(1)));
  const Expr factor = code_.let("factor", float32(1) / scale);
  // A row with NaN is not huge, as its results are NaN in any case.
  const Expr is_huge = norm * factor > float32(largest_scaled_norm);

  const PairSums sums = store_scaled(tile, row, line, factor);
  code_.store(corrections_, tile * plan_.tile.rows + row, sums.correction);
  code_.store(scales_, tile * plan_.tile.rows + row, loop::select(is_huge, float32(0), scale));
  const Expr unit = code_.let("unit", loop::select(is_scaled, scale / mass, float32(HUGE_VAL)));
  return {norm * factor * unit, sums.drift * unit, unit};
}

PairedRows::PairSums PairedRows::store_scaled(const Expr& tile, const Expr& row, const Buffer& line,
                                              const Expr& factor) const {
  const int lanes = plan_.tile.lanes;
  const int turn = 2 * lanes;
  const auto vector_of = [&](double value) { return loop::constant({DType::F32, lanes}, value); };
  // A product a0*a1 stays in the sums to the end of its block, through each multiply-add there and each addition here.
  // It then goes through the totals of the blocks, here and there, and a few roundings that come once.
  const int64_t roundings_per_turn = turn / steps_per_pair * (steps_per_pair - 1) + 1;
  const int64_t most_roundings = plan_.block_steps / turn * roundings_per_turn + 2 * plan_.blocks() + 8;

  const Expr correction = code_.local("correction", vector_of(0));
  const Expr drift = code_.local("drift", vector_of(0));
  code_.repeat("block", plan_.blocks(), [&](const Expr& block) {
    const Buffer start = start_of(block, tile, row);
    const Expr partial = code_.local("partial", vector_of(0));
    const Expr roundings = code_.local("roundings", vector_of(static_cast<double>(most_roundings)));
    code_.range("step", 0, plan_.block_steps, turn, [&](const Expr& step) {
      std::vector<Expr> vectors;
      for (const int offset : {0, lanes}) {
        const Expr at = loop::ramp(block * plan_.block_steps + step + offset, 1, lanes);
        const Expr& x = vectors.emplace_back(code_.let("x", line[at] * (weights_.step_scales[at] * factor)));
        for (int first = 0; first < lanes; first += steps_per_pair) {
          code_.store(start, loop::ramp((step + offset + first) * plan_.tile.rows, 1, steps_per_pair),
                      lanes_from({x}, first, steps_per_pair));
        }
      }
      const Expr products = code_.let("products", factors_of_pairs(vectors, 0) * factors_of_pairs(vectors, 1));
      code_.assign(partial, partial + products);
      code_.assign(drift, loop::multiply_add(loop::abs(products), roundings, drift));
      code_.assign(roundings, roundings - vector_of(static_cast<double>(roundings_per_turn)));
    });
    code_.assign(correction, correction + partial);
  });
  return {sum_of_lanes(correction) * float32(0.5), sum_of_lanes(drift) * float32(0.5)};
}

}  // namespace ferrule::cpu
