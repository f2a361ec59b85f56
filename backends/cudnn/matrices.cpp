#include "matrices.h"

#include "host.h"

namespace ferrule::cudnn {
namespace {

using Letters = std::string;
using Sizes = std::map<char, int64_t>;

Letters without(Letters some, const Letters& others) {
  std::erase_if(some, [&](char letter) { return others.find(letter) != Letters::npos; });
  return some;
}

std::optional<Product::Factor> factor_of(const Letters& own, const Letters& batch, const Letters& down,
                                         const Letters& across) {
  for (const Letters& leading : {Letters(), batch}) {
    if (own == leading + down + across) return Product::Factor{false, !leading.empty()};
    if (own == leading + across + down) return Product::Factor{true, !leading.empty()};
  }
  return std::nullopt;
}

/// With the first `batch_rank` axes of the result as the batch.
std::optional<Product> product_of(const Letters& left, const Letters& right, const Letters& result, size_t batch_rank,
                                  const Sizes& sizes, bool has_bias) {
  const Letters batch = result.substr(0, batch_rank);
  const Letters rows = without(result.substr(batch_rank), right);
  const Letters columns = without(result.substr(batch_rank), left);
  const Letters inner = without(left, result);
  const auto left_factor = factor_of(left, batch, rows, inner);
  const auto right_factor = factor_of(right, batch, inner, columns);
  if (result != batch + rows + columns || !left_factor || !right_factor) return std::nullopt;
  if (has_bias && columns.size() != 1) return std::nullopt;
  const auto count = [&](const Letters& letters) {
    int64_t total = 1;
    for (const char letter : letters) total *= sizes.at(letter);
    return total;
  };
  return Product{count(batch), count(rows), count(inner), count(columns), *left_factor, *right_factor};
}

}  // namespace

Matrices as_matrices(const std::string& equation, const Dims& first, const Dims& second, bool has_bias) {
  const Letters a = equation.substr(0, first.size());
  const Letters b = equation.substr(first.size() + 1, second.size());
  const Letters result = equation.substr(equation.find("->") + 2);
  Sizes sizes;
  for (size_t axis = 0; axis < a.size(); ++axis) sizes[a[axis]] = first[axis];
  for (size_t axis = 0; axis < b.size(); ++axis) sizes[b[axis]] = second[axis];
  // The shortest batch gives the largest matrices.
  for (size_t batch_rank = 0; batch_rank <= result.size(); ++batch_rank) {
    if (const auto product = product_of(a, b, result, batch_rank, sizes, has_bias)) return {*product, false};
    if (const auto product = product_of(b, a, result, batch_rank, sizes, has_bias)) return {*product, true};
  }
  refuse("the operands of \"" + equation + "\" do not lie in memory as matrices");
}

}  // namespace ferrule::cudnn
