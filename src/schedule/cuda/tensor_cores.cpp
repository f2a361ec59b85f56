#include "schedule/cuda/tensor_cores.h"

#include <limits>
#include <numbers>

#include "loop/simplify.h"
#include "schedule/cuda/sums.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

/// Some lines of a factor, by step.
std::vector<Expr> lines_of(const Factors& factors, size_t first, size_t count) {
  std::vector<Expr> lines;
  for (const std::span<const Expr> step : factors) {
    for (const Expr& factor : step.subspan(first, count)) lines.push_back(factor);
  }
  return lines;
}

/// The tensor cores cut a factor's last bits off, which would shrink every product. This first adds what that loses on
/// average, which is less than a last place and so leaves a TF32 as it is.
std::vector<Expr> raised(loop::Builder& code, std::vector<Expr> numbers) {
  for (Expr& x : numbers) x = code.let("raised", x * (1 + 0x1p-12 / std::numbers::ln2));
  return numbers;
}

/// What the tensor cores ignore of each number. That of infinity is NaN.
std::vector<Expr> low_parts(loop::Builder& code, std::vector<Expr> numbers) {
  for (Expr& x : numbers) {
    x = code.let("low", x - loop::bitcast(DType::F32, loop::bitcast(DType::U32, x) & int64_t{loop::tf32_bits}));
  }
  return numbers;
}

/// A factor that is not finite makes NaN of the small terms. The large ones are then not finite either, and absorb the
/// number that this puts in its place.
Expr without_nan(const Expr& small_terms) {
  const double lowest = std::numeric_limits<float>::lowest();
  return loop::select(small_terms > lowest, small_terms, lowest);
}

/// The sums for two rows. They start from zero, since the tensor cores round toward zero and a total would drift.
std::vector<Expr> split_product(loop::Builder& code, const std::vector<Expr>& rows, const std::vector<Expr>& columns) {
  const int64_t steps = std::ssize(rows) / 2;
  const int64_t count = 4 * std::ssize(columns) / steps;
  const auto add = [&](const std::vector<Expr>& a, const std::vector<Expr>& b, std::vector<Expr> sums) {
    code.append(loop::WarpProduct{steps, a, b, sums});
    return sums;
  };
  const auto zeros = [&] { return new_sums(code, DType::F32, count); };
  std::vector<Expr> sums = add(rows, low_parts(code, columns), zeros());
  if (2 * steps <= count) {
    for (const Expr& sum : add(low_parts(code, rows), columns, sums)) code.assign(sum, without_nan(sum));
    return add(rows, columns, sums);
  }
  // An instruction waits for the last one with the same sums, so a deep product of few columns keeps three sets.
  const std::vector<Expr> small = add(low_parts(code, rows), columns, zeros());
  const std::vector<Expr> large = add(rows, columns, zeros());
  for (int64_t i = 0; i < count; ++i) sums[i] = large[i] + without_nan(sums[i] + small[i]);
  return sums;
}

}  // namespace

WarpPlace::WarpPlace(loop::Builder& code, const Expr& thread)
    : group(code.let("group", loop::simplify(loop::floor_div(thread, loop::group_members) % loop::warp_groups))),
      member(code.let("member", thread % loop::group_members)) {}

void multiply_in_warp(loop::Builder& code, Arithmetic arithmetic, const Factors& left, const Factors& right,
                      std::span<const Expr> sums) {
  const std::vector<Expr> columns = lines_of(right, 0, right[0].size());
  if (arithmetic == Arithmetic::Tf32) {
    const std::vector<Expr> rows = lines_of(left, 0, left[0].size());
    return code.append(
        loop::WarpProduct{std::ssize(left), raised(code, rows), raised(code, columns), {sums.begin(), sums.end()}});
  }
  // Two rows at a time, so that few registers hold their fresh sums.
  auto sum = sums.begin();
  for (size_t row = 0; row < left[0].size(); row += 2) {
    for (const Expr& fresh : split_product(code, lines_of(left, row, 2), columns)) {
      code.assign(*sum, *sum + fresh);
      ++sum;
    }
  }
}

}  // namespace ferrule::cuda
