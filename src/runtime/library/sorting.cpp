#include <algorithm>
#include <numeric>

#include "ffi/registry.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// The positions of the `k` largest or smallest elements of each row of a matrix, best first. Ties go to the earlier.
Tensor top_k(const Tensor& x, int64_t k, int64_t wants_largest) {
  const int64_t rows = expect(x, x.dtype(), 2).shape()[0];
  const int64_t length = x.shape()[1];
  if (k < 0 || k > length) throw input_error("k is {}, and the axis has {} elements", k, length);
  const std::vector<uint64_t> keys = sort_keys(x);
  const uint64_t flip = wants_largest != 0 ? UINT64_MAX : 0;
  Tensor positions = Tensor::allocate(DType::I64, {rows, k});
  if (positions.size() == 0) return positions;

  std::vector<std::pair<uint64_t, int64_t>> row(length);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < length; ++i) row[i] = {keys[r * length + i] ^ flip, i};
    // A heap of a few turns most elements away with one comparison.
    if (k * 16 < length) {
      std::partial_sort(row.begin(), row.begin() + k, row.end());
    } else {
      std::nth_element(row.begin(), row.begin() + k, row.end());
      std::sort(row.begin(), row.begin() + k);
    }
    for (int64_t i = 0; i < k; ++i) positions.mutable_data<int64_t>()[r * k + i] = row[i].second;
  }
  return positions;
}

/// Groups the equal rows of a matrix, in ascending order or else in order of appearance. Returns the first row of each
/// group, the group of each row, and the size of each group.
std::vector<Tensor> unique(const Tensor& x, int64_t wants_sorted) {
  const int64_t rows = expect(x, x.dtype(), 2).shape()[0];
  const int64_t length = x.shape()[1];
  const std::vector<uint64_t> keys = sort_keys(x);
  const auto row = [&](int64_t r) { return std::span(keys).subspan(r * length, length); };
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, row);

  std::vector<std::span<const int64_t>> groups;
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first, order.end(), [&](int64_t r) { return !std::ranges::equal(row(r), row(*first)); });
    groups.emplace_back(first, end);
    first = end;
  }
  if (wants_sorted == 0) std::ranges::sort(groups, {}, [](std::span<const int64_t> group) { return group.front(); });

  std::vector<int64_t> firsts;
  std::vector<int64_t> group_of_row(rows);
  std::vector<int64_t> counts;
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t r : group) group_of_row[r] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  return {Tensor::of_integers(firsts), Tensor::of_integers(group_of_row), Tensor::of_integers(counts)};
}

Tensor find(const Tensor& keys, const Tensor& x) { return Tensor::of_integers(find_in(keys, x)).reshaped(x.shape()); }

}  // namespace

void add_sorting_functions(ffi::Registry& registry) {
  registry.add("library.top_k", top_k);
  registry.add("library.unique", unique);
  registry.add("library.find", find);
}

}  // namespace ferrule::runtime
