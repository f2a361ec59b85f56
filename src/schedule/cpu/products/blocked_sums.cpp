#include "schedule/cpu/products/blocked_sums.h"

#include "loop/simplify.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// A block is at least half full on average, so float32 totals get at most 256 terms, which add little to the error.
constexpr int64_t most_full_blocks_in_float32 = 128;

}  // namespace

BlockedSums::BlockedSums(loop::Builder& code, std::vector<Expr> sums, const Dim& depth, int64_t longest)
    : code_(code), sums_(std::move(sums)), longest_(longest), is_deep_(loop::simplify(depth > longest)) {
  if (sums_[0].dtype() != DType::F32 || is_deep_.is(0)) return;
  const int lanes = sums_[0].lanes();
  const DType dtype = depth->bounds.max <= most_full_blocks_in_float32 * longest ? DType::F32 : DType::F64;
  totals_ = code.stack_buffer("totals", dtype, std::ssize(sums_) * lanes);
  length_ = code.local("length", int64_t{0});
  code.when(is_deep_, [&] {
    code.range("total", 0, std::ssize(sums_) * lanes, lanes, [&](const Expr& first) {
      code.store(totals_, loop::ramp(first, 1, lanes), loop::constant({dtype, lanes}, 0));
    });
  });
}

void BlockedSums::add(const Expr& terms, Block block) {
  if (!has_blocks()) return block(int64_t{0}, terms);
  code_.range("block", 0, terms, longest_, [&](const Expr& first) {
    const Expr count = code_.let("count", loop::simplify(loop::min(terms - first, longest_)));
    code_.when(length_ + count > longest_, [&] {
      for (size_t i = 0; i < sums_.size(); ++i) {
        code_.store(totals_, place_of(i), total_with(i));
        code_.assign(sums_[i], loop::constant(sums_[i].type(), 0));
      }
      code_.assign(length_, int64_t{0});
    });
    code_.assign(length_, length_ + count);
    block(first, count);
  });
}

void BlockedSums::finish() {
  code_.when(is_deep_ && has_blocks(), [&] {
    for (size_t i = 0; i < sums_.size(); ++i) code_.assign(sums_[i], loop::cast(DType::F32, total_with(i)));
  });
}

Expr BlockedSums::place_of(size_t sum) const { return loop::ramp(sum * sums_[0].lanes(), 1, sums_[0].lanes()); }

Expr BlockedSums::total_with(size_t sum) const {
  return totals_[place_of(sum)] + loop::cast(totals_.dtype, sums_[sum]);
}

}  // namespace ferrule::cpu
