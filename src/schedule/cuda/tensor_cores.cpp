#include "schedule/cuda/tensor_cores.h"

#include <limits>
#include <numbers>

#include "loop/simplify.h"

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

/// The tensor cores round every sum toward zero, so they start from zero, and ordinary additions keep the total.
void multiply_split(loop::Builder& code, const Factors& left, const Factors& right, std::span<const Expr> sums) {
  const int64_t steps = std::ssize(left);
  const std::vector<Expr> columns = lines_of(right, 0, right[0].size());
  const std::vector<Expr> low_columns = low_parts(code, columns);
  const size_t sums_per_row = 2 * right[0].size();
  const double lowest = std::numeric_limits<float>::lowest();
  // An instruction waits for the last one with the same sums, so a deep product of few columns keeps three sets.
  const bool is_deep = steps > 2 * std::ssize(right[0]);
  // Two rows at a time, so that few registers hold their fresh sums.
  for (size_t row = 0; row < left[0].size(); row += 2) {
    const std::vector<Expr> rows = lines_of(left, row, 2);
    const auto product = [&](const std::vector<Expr>& a, const std::vector<Expr>& b, std::vector<Expr> into = {}) {
      if (into.empty()) into = new_sums(code, DType::F32, static_cast<int64_t>(2 * sums_per_row));
      code.append(loop::WarpProduct{steps, a, b, into});
      return into;
    };
    std::vector<Expr> fresh = product(rows, low_columns);
    const std::vector<Expr> more = product(low_parts(code, rows), columns, is_deep ? std::vector<Expr>() : fresh);
    for (size_t i = 0; i < fresh.size(); ++i) {
      // A factor that is not finite has made NaN of these small terms, and only the large ones can tell what it gives.
      const Expr small = is_deep ? fresh[i] + more[i] : fresh[i];
      code.assign(fresh[i], loop::select(small > lowest, small, lowest));
    }
    const std::vector<Expr> large = product(rows, columns, is_deep ? std::vector<Expr>() : fresh);
    for (size_t i = 0; i < fresh.size(); ++i) {
      const Expr& sum = sums[row * sums_per_row + i];
      code.assign(sum, sum + (is_deep ? large[i] + fresh[i] : large[i]));
    }
  }
}

}  // namespace

WarpPlace::WarpPlace(loop::Builder& code, const Expr& thread)
    : group(code.let("group", loop::simplify(loop::floor_div(thread, loop::group_members) % loop::warp_groups))),
      member(code.let("member", thread % loop::group_members)) {}

void multiply_in_warp(loop::Builder& code, Arithmetic arithmetic, const Factors& left, const Factors& right,
                      std::span<const Expr> sums) {
  if (arithmetic == Arithmetic::SplitTf32) return multiply_split(code, left, right, sums);
  code.append(loop::WarpProduct{std::ssize(left),
                                raised(code, lines_of(left, 0, left[0].size())),
                                raised(code, lines_of(right, 0, right[0].size())),
                                {sums.begin(), sums.end()}});
}

std::vector<Expr> new_sums(loop::Builder& code, DType dtype, int64_t count) {
  std::vector<Expr> sums(count);
  for (Expr& sum : sums) sum = code.local("sum", loop::constant(dtype, 0));
  return sums;
}

}  // namespace ferrule::cuda
