#include <algorithm>
#include <numeric>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"
#include "runtime/library/ranking.h"

namespace ferrule::runtime {
namespace {

/// For rows [begin, end) of those that `positions` has, the places of their least keys. Each is xored with `flip`.
void find_least(const Tensor& positions, int64_t begin, int64_t end, std::span<const uint64_t> keys, uint64_t flip) {
  const int64_t k = positions.shape()[1];
  const int64_t length = std::ssize(keys) / positions.shape()[0];
  std::vector<std::pair<uint64_t, int64_t>> best;
  best.reserve(std::min(2 * k, length));
  Progress progress;
  const auto is_less = progress.counting(std::less());
  const auto keep_best = [&] {
    std::nth_element(best.begin(), best.begin() + k - 1, best.end(), is_less);
    best.resize(k);
  };
  for (int64_t row = begin; row < end; ++row) {
    best.clear();
    progress.add(length);
    // Most elements are turned away by one comparison with the worst that is still kept.
    uint64_t bar = UINT64_MAX;
    const std::span<const uint64_t> own = keys.subspan(row * length, length);
    for (auto key = own.begin(); key != own.end(); ++key) {
      if (std::ssize(best) >= k) key = std::find_if(key, own.end(), [=](uint64_t raw) { return (raw ^ flip) < bar; });
      if (key == own.end()) break;
      best.emplace_back(*key ^ flip, key - own.begin());
      progress.add();
      if (std::ssize(best) < 2 * k) continue;
      keep_best();
      bar = best.back().first;
    }
    keep_best();
    std::ranges::sort(best, is_less);
    for (int64_t i = 0; i < k; ++i) positions.mutable_data<int64_t>()[row * k + i] = best[i].second;
  }
}

/// The positions of the `k` largest or smallest elements of each row of a matrix, best first. Ties go to the earlier.
Tensor top_k(const Tensor& x, int64_t k, int64_t wants_largest) {
  const int64_t rows = expect(x, x.dtype(), 2).shape()[0];
  const int64_t length = x.shape()[1];
  if (k < 0 || k > length) throw input_error("k is {}, and the axis has {} elements", k, length);
  claim_memory(rows * k, sizeof(int64_t));
  Tensor positions = Tensor::allocate(DType::I64, {rows, k});
  if (positions.size() == 0) return positions;

  if (x.dtype() != DType::F32 || length > Ranking::max_length) {
    // An int64 is its own key once its sign is flipped, so it needs no copy.
    const bool is_int64 = x.dtype() == DType::I64;
    const std::vector<uint64_t> copied = is_int64 ? std::vector<uint64_t>() : sort_keys(x);
    const std::span<const uint64_t> keys = is_int64 ? elements<uint64_t>(x, DType::I64) : copied;
    const uint64_t flip = (wants_largest != 0 ? UINT64_MAX : 0) ^ (is_int64 ? uint64_t{1} << 63 : 0);
    const int64_t scratch_bytes = std::min(2 * k, length) * 2 * int64_t{sizeof(int64_t)};
    share_among_threads(rows, length + 8 * k, scratch_bytes,
                        [&](int64_t begin, int64_t end) { find_least(positions, begin, end, keys, flip); });
    return positions;
  }
  const auto rank_rows = [&](int64_t begin, int64_t end) {
    const auto values = elements<float>(x, DType::F32).subspan(begin * length, (end - begin) * length);
    auto* next = positions.mutable_data<int64_t>() + begin * k;
    if (suits_short_rows(end - begin, length, k)) return rank_short_rows(values, length, k, wants_largest != 0, next);
    Progress progress;
    Ranking ranking(wants_largest != 0, progress);
    for (int64_t row = 0; row < end - begin; ++row) {
      ranking.rank(values.subspan(row * length, length), k);
      for (int64_t i = 0; i < k; ++i) *next++ = ranking.position(i);
    }
  };
  share_among_threads(rows, length / 16 + 4 * k, Ranking::scratch_bytes(length, k), rank_rows);
  return positions;
}

/// Groups the equal rows of a matrix, in ascending order or else in order of appearance. Returns the first row of each
/// group, the group of each row, and the size of each group.
std::vector<Tensor> unique(const Tensor& x, int64_t wants_sorted) {
  const int64_t rows = expect(x, x.dtype(), 2).shape()[0];
  const int64_t length = x.shape()[1];
  const std::vector<uint64_t> keys = sort_keys(x);
  const auto row = [&](int64_t r) { return std::span(keys).subspan(r * length, length); };
  claim_memory(rows, 10 * sizeof(int64_t));  // The order, the groups and the results, were all rows to differ.
  Progress progress;
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, progress.counting(std::ranges::lexicographical_compare), row);

  std::vector<std::span<const int64_t>> groups;
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first, order.end(), [&](int64_t r) { return !std::ranges::equal(row(r), row(*first)); });
    groups.emplace_back(first, end);
    progress.add(end - first);
    first = end;
  }
  if (wants_sorted == 0)
    std::ranges::sort(groups, progress.counting(std::less()),
                      [](std::span<const int64_t> group) { return group.front(); });

  std::vector<int64_t> firsts;
  std::vector<int64_t> group_of_row(rows);
  std::vector<int64_t> counts;
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t r : group) group_of_row[r] = std::ssize(firsts);
    progress.add(std::ssize(group));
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
