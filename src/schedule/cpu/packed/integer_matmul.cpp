// A packed matmul whose node lets it round its input to 8 bits. Each run of a row gets a scale of its own, and its
// bytes are multiplied by the codes with the dot-product instructions.

#include <algorithm>
#include <bit>
#include <numeric>

#include "loop/packed.h"
#include "loop/simplify.h"
#include "ops/packed_matmul.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/packed/rows.h"
#include "schedule/cpu/products/blocked_sums.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;
using enum DType;

constexpr int tile_rows = 4;
// With no dot product of bytes, this many words of 4-bit codes can be summed in 16 bits: 4 * 4 * 15 * 128 < 2^15.
constexpr int64_t words_in_short_sum = 4;
// A run of smaller numbers is scaled as if it held this, so that its factor is finite.
constexpr float least_range = 0x1p-120F;
// Its last place is 1, so adding it rounds a small number and leaves that in the low bits.
constexpr float rounder = 0x1.8p23F;

class PackedIntegerWriter {
 public:
  explicit PackedIntegerWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        rows_(kernel),
        weights_(kernel),
        tile_(weights_.tile),
        places_(8 / weights_.bits),
        bytes_(kernel.temporary({I8, {rows_.count(), Dim(weights_.padded_depth())}}).buffer()),
        run_facts_(kernel.temporary({F32, {rows_.count(), Dim(weights_.runs), Dim(int64_t{2})}}).buffer()) {}

  void write() {
    spread(kernel_, {rows_.count(), Dim(weights_.runs)}, weights_.run_length,
           [&](const Index& at) { round_run(at[0], at[1]); });

    // Each panel meets a block of rows that stays in the second-level cache.
    const int64_t block = (kernel_.target.l2_bytes / 2 / weights_.padded_depth() / tile_rows + 1) * tile_rows;
    const Shape tasks{loop::simplify(loop::ceil_div(rows_.count(), block)), weights_.count()};
    const int64_t typical_rows = std::clamp<int64_t>(loop::estimate(rows_.count()), 1, block);
    spread(kernel_, tasks, typical_rows * weights_.padded_depth() * tile_.vectors / 4, [&](const Index& task) {
      const Expr first = code_.let("first_row", task[0] * block);
      const Expr count = code_.let("row_count", loop::min(rows_.count() - first, block));
      const Expr whole_end = first + count - count % tile_rows;
      code_.range("row", first, whole_end, tile_rows, [&](const Expr& row) { write_tile(task[1], row, tile_rows); });
      code_.range("row", whole_end, first + count, 1, [&](const Expr& row) { write_tile(task[1], row, 1); });
    });
  }

 private:
  /// Leaves the run's bytes, its scale and its sum.
  void round_run(const Expr& row, const Expr& run) {
    constexpr int lanes = PackedPanels::run_multiple;
    const Buffer source = rows_.input(row);
    // Magnitudes compare as integers do, with NaN above all.
    const Expr magnitudes =
        code_.local("magnitudes", loop::constant({I32, lanes}, std::bit_cast<int32_t>(least_range)));
    rows_.walk_run(source, weights_, run, lanes, [&](const Expr&, const Expr& values) {
      code_.assign(magnitudes, loop::max(magnitudes, loop::bitcast(I32, loop::abs(values))));
    });
    const Expr largest =
        code_.let("largest", loop::bitcast(F32, loop::combine_lanes(loop::Operation::MaxLanes, magnitudes)));
    const Expr factor = code_.let("factor", double{INT8_MAX} / largest);

    const Expr sum = code_.local("sum", loop::constant({I32, lanes}, 0));
    rows_.walk_run(source, weights_, run, lanes, [&](const Expr& steps, const Expr& values) {
      const Expr whole =
          code_.let("whole", loop::bitcast(I32, values * factor + rounder) - std::bit_cast<int32_t>(rounder));
      code_.store(bytes_, steps + row * weights_.padded_depth(),
                  loop::shuffle({loop::cast(I8, whole)}, order_by_place(lanes)));
      code_.assign(sum, sum + whole);
    });
    const Expr scale = code_.let("scale", largest / double{INT8_MAX});
    const Expr position = (row * weights_.runs + run) * 2;
    code_.store(run_facts_, position, scale);
    code_.store(run_facts_, position + 1, loop::cast(F32, loop::combine_lanes(loop::Operation::SumLanes, sum)) * scale);
  }

  /// One mask takes the codes at the same place in each of a word's bytes, so their inputs must share a word too.
  std::vector<int> order_by_place(int lanes) const {
    std::vector<int> order;
    for (int first = 0; first < lanes; first += weights_.codes_per_word) {
      for (int place = 0; place < places_; ++place) {
        for (int byte = 0; byte < word_bytes; ++byte) order.push_back(first + byte * places_ + place);
      }
    }
    return order;
  }

  void write_tile(const Expr& panel, const Expr& first_row, int rows) {
    const DType wide = weights_.runs <= longest_float32_sum ? F32 : F64;
    const Buffer totals = code_.stack_buffer("totals", wide, int64_t{rows} * tile_.columns());
    const auto place_of = [&](int64_t r, int v) {
      return loop::ramp((r * tile_.vectors + v) * tile_.lanes, 1, tile_.lanes);
    };
    for (int i = 0; i < rows * tile_.vectors; ++i)
      code_.store(totals, place_of(0, i), loop::constant({wide, tile_.lanes}, 0));

    code_.repeat("run", weights_.runs, [&](const Expr& run) {
      const std::vector<Expr> sums = multiply_run(panel, run, first_row, rows);
      for (int v = 0; v < tile_.vectors; ++v) {
        const Expr scale = weights_.scale(panel, run, v);
        const Expr offset = code_.let("offset", -weights_.zero_point(panel, run, v));
        for (int r = 0; r < rows; ++r) {
          const Expr position = loop::simplify(((first_row + r) * weights_.runs + run) * 2);
          const Expr centred = loop::multiply_add(offset, run_facts_[position + 1],
                                                  loop::cast(F32, sums[r * tile_.vectors + v]) * run_facts_[position]);
          code_.store(totals, place_of(r, v),
                      loop::multiply_add(loop::cast(wide, centred), scale, totals[place_of(r, v)]));
        }
      }
    });

    code_.repeat("r", rows, [&](const Expr& r) {
      weights_.for_each_vector(panel, [&](const Expr& v, const Lanes& columns) {
        const Expr total = totals[loop::ramp((r * tile_.vectors + v) * tile_.lanes, 1, tile_.lanes)];
        rows_.store(first_row + r, columns, code_.let("total", loop::cast(F32, total)));
      });
    });
  }

  /// The int32 sums of bytes times codes, for each row and vector.
  std::vector<Expr> multiply_run(const Expr& panel, const Expr& run, const Expr& first_row, int rows) {
    const Buffer words = weights_.words(panel, run);
    const Expr start = first_row * weights_.padded_depth() + run * weights_.run_length;
    const Buffer inputs{code_.let("inputs", bytes_.advanced(start).pointer), I32};
    const auto new_sums = [&](loop::Type type) {
      std::vector<Expr> sums(static_cast<size_t>(rows) * tile_.vectors);
      for (Expr& sum : sums) sum = code_.local("sum", loop::constant(type, 0));
      return sums;
    };

    std::vector<Expr> sums = new_sums({I32, tile_.lanes});
    if (kernel_.target.byte_dot != ByteDot::None) {
      code_.repeat("word", weights_.words_per_run(), [&](const Expr& word) { add_word(sums, words, inputs, word); });
      return sums;
    }
    const loop::Type short_type{I16, 2 * tile_.lanes};
    const int64_t together = std::gcd(weights_.words_per_run(), words_in_short_sum);
    code_.range("first_word", 0, weights_.words_per_run(), together, [&](const Expr& first) {
      const std::vector<Expr> short_sums = new_sums(short_type);
      // Written out, the first word needs no addition, and the last overlaps the scaling that follows.
      for (int64_t word = 0; word < together; ++word) add_word(short_sums, words, inputs, first + word);
      for (size_t i = 0; i < sums.size(); ++i) {
        code_.assign(sums[i], loop::dot_product(short_sums[i], loop::constant(short_type, 1), sums[i]));
      }
    });
    return sums;
  }

  void add_word(const std::vector<Expr>& sums, const Buffer& words, const Buffer& inputs, const Expr& number) {
    const DType code_type = kernel_.target.byte_dot == ByteDot::SignedBySigned ? I8 : U8;
    const auto mask = static_cast<int32_t>(((1U << weights_.bits) - 1) * 0x01010101U);
    const std::vector<Expr> loaded = weights_.load_words(words, number);
    for (int place = 0; place < places_; ++place) {
      std::vector<Expr> codes;
      for (const Expr& word : loaded) {
        codes.push_back(code_.let("codes", loop::repack(code_type, (word >> (place * weights_.bits)) & mask)));
      }
      for (int r = 0; r < std::ssize(sums) / tile_.vectors; ++r) {
        const Expr input = inputs[loop::simplify(r * weights_.padded_depth() / word_bytes + number * places_ + place)];
        const Expr x = code_.let("x", loop::repack(I8, loop::splat(input, tile_.lanes)));
        for (int v = 0; v < tile_.vectors; ++v) {
          const Expr& sum = sums[r * tile_.vectors + v];
          code_.assign(sum, loop::dot_product(codes[v], x, sum));
        }
      }
    }
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const PackedRows rows_;
  const PackedPanels weights_;
  const TileShape tile_;
  const int places_;  // In a byte.
  const Buffer bytes_;
  const Buffer run_facts_;
};

bool accepts_packed_integers(const KernelWriter& kernel) {
  if (!packed_matmul_generator.accepts(kernel)) return false;
  const auto& format = *kernel.stage.anchor->op.as<ops::PackedMatMul>();
  const Target& target = kernel.target;
  // Codes of 8 bits neither fit in a signed byte nor leave room in a 16-bit sum.
  const bool takes_small_codes = target.byte_dot != ByteDot::None || has_feature(target, "ssse3");
  return format.may_round_input && (format.bits < 8 ? takes_small_codes : target.byte_dot == ByteDot::UnsignedBySigned);
}

}  // namespace

const Generator packed_integer_matmul_generator{"packed_integer_matmul", accepts_packed_integers,
                                                [](KernelWriter& kernel) { PackedIntegerWriter(kernel).write(); }};

}  // namespace ferrule::cpu
