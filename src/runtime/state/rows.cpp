#include "runtime/state/rows.h"

#include <algorithm>
#include <cstring>

#include "runtime/execution/calling_run.h"

namespace ferrule::runtime {
namespace {

/// What is copied in one unit of Progress.
constexpr int64_t bytes_in_unit = 32;

/// Copies the first `bytes` of each line. Long lines are cut up, so that even one is shared among the threads.
void copy_lines(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t lines,
                int64_t bytes) {
  constexpr int64_t piece = 64 << 10;
  const int64_t pieces = (bytes + piece - 1) / piece;
  share_among_threads(lines * pieces, std::min(bytes, piece) / bytes_in_unit, 0, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t line = i / pieces;
      const int64_t offset = i % pieces * piece;
      std::memcpy(to + line * to_stride + offset, from + line * from_stride + offset, std::min(piece, bytes - offset));
    }
  });
}

}  // namespace

void AppendedRows::write(SaveRows save) const {
  if (lines == 0 || row_bytes == 0) return;
  const bool is_in_place = to == past;
  const int64_t stride = capacity * row_bytes;
  if (!is_in_place) copy_lines(to, stride, past, past_length * row_bytes, lines, past_length * row_bytes);
  if (starts.empty()) {
    return copy_lines(to + past_length * row_bytes, stride, rows, count * row_bytes, lines, count * row_bytes);
  }

  for (int64_t line = 0; line < lines; ++line) {
    const auto between = [&](int64_t begin, int64_t end) {
      return std::span(to + line * stride + begin * row_bytes, std::max<int64_t>(end - begin, 0) * row_bytes);
    };
    const int64_t start = std::clamp<int64_t>(starts[line / (lines / std::ssize(starts))], 0, past_length);
    const int64_t end = std::min(start + count, length);
    if (is_in_place && start < past_length) save(between(start, std::min(end, past_length)));
    std::memcpy(between(start, end).data(), rows + line * count * row_bytes, between(start, end).size());
    std::ranges::fill(between(is_in_place ? std::max(end, past_length) : end, length), std::byte{0});
  }
}

void ReplacedRows::write(SaveRows save) const {
  if (length == 0 || row_bytes == 0) return;
  if (to != past) copy_lines(to, 0, past, 0, 1, length * row_bytes);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const std::span row(to + std::clamp<int64_t>(positions[i], 0, length - 1) * row_bytes, row_bytes);
    if (to == past) save(row);
    std::memcpy(row.data(), rows + i * row_bytes, row_bytes);
  }
}

}  // namespace ferrule::runtime
