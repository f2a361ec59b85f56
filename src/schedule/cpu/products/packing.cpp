#include "schedule/cpu/products/packing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/half_bits.h"
#include "base/multiples.h"

namespace ferrule::cpu {
namespace {

/// Where each point of some axes lies, in row-major order of those axes.
std::vector<int64_t> offsets_along(const Tensor& tensor, const Axes& axes) {
  const std::vector<int64_t> strides = strides_of(tensor.shape());
  std::vector<int64_t> offsets{0};
  for (const int64_t axis : axes) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < tensor.shape()[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

/// The factors of one column that a step takes.
struct Word {
  int64_t offset;
  int64_t factors;  ///< Fewer than fit, at the end of the innermost axis.
};

std::vector<Word> words_of(const Tensor& source, const PanelLayout& layout) {
  const Axes& axes = layout.roles.steps;
  const int64_t run = source.shape()[axes.back()];
  const int64_t stride = strides_of(source.shape())[axes.back()];
  std::vector<Word> words;
  for (const int64_t outer : offsets_along(source, {axes.begin(), axes.end() - 1})) {
    for (int64_t i = 0; i < run; i += layout.packing) {
      words.push_back({outer + i * stride, std::min(layout.packing, run - i)});
    }
  }
  return words;
}

/// Turns four runs of four 32-bit elements over in registers.
void transpose_square(const std::byte* from, int64_t from_stride, const std::array<std::byte*, 4>& to) {
  using Run [[gnu::vector_size(16)]] = uint32_t;
  const auto read = [&](int64_t i) {
    Run run;
    std::memcpy(&run, from + i * from_stride, sizeof(run));
    return run;
  };
  const auto write = [&](size_t i, Run run) { std::memcpy(to[i], &run, sizeof(run)); };
  const auto lower = [](Run a, Run b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto upper = [](Run a, Run b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Run a = read(0), b = read(1), c = read(2), d = read(3);  // NOLINT(readability-isolate-declaration)
  write(0, lower(lower(a, c), lower(b, d)));
  write(1, upper(lower(a, c), lower(b, d)));
  write(2, lower(upper(a, c), upper(b, d)));
  write(3, upper(upper(a, c), upper(b, d)));
}

/// If each column is one run of the source, the step that each of its elements belongs to. Otherwise nothing.
std::vector<int64_t> steps_in_source_order(std::span<const Word> words) {
  std::vector<int64_t> steps(words.size());
  for (int64_t step = 0; step < std::ssize(words); ++step) {
    if (words[step].offset >= std::ssize(words)) return {};
    steps[words[step].offset] = step;
  }
  return steps;
}

/// Fills a whole panel of 32-bit elements from such columns, which lie `stride` bytes apart. It reads them in order.
void transpose_panel(const std::byte* from, int64_t stride, std::span<const int64_t> steps, int64_t width,
                     std::byte* to) {
  constexpr int64_t bytes = sizeof(uint32_t);
  for (int64_t next = 0; next < std::ssize(steps); next += 4) {
    // The last square may overlap the one before it.
    const int64_t first = std::min(next, std::ssize(steps) - 4);
    for (int64_t column = 0; column < width; column += 4) {
      const auto row = [&](int64_t i) { return to + (steps[first + i] * width + column) * bytes; };
      transpose_square(from + column * stride + first * bytes, stride, {row(0), row(1), row(2), row(3)});
    }
  }
}

/// `read` gives the bits of an element as a `Factor`.
template <typename Factor, int64_t Packing, typename Read>
void pack_with(const Read& read, const Tensor& source, const PanelLayout& layout, Factor* to) {
  const auto& [roles, width, dtype, packing] = layout;
  const std::vector<Word> words = words_of(source, layout);
  const int64_t depth = std::ssize(words);
  const int64_t stride = strides_of(source.shape())[roles.column];
  const int64_t factor_stride = strides_of(source.shape())[roles.steps.back()];
  const int64_t columns = source.shape()[roles.column] / roles.groups;
  const int64_t panels = ceil_div(columns, width);

  const auto pack_row = [=](int64_t first, int64_t factors, int64_t count, int64_t step, Factor* __restrict row) {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < Packing; ++k)
        row[i * Packing + k] = k < factors ? read(first + i * step + k * factor_stride) : 0;
    }
  };
  // The source is read as a few long runs: a panel's columns or, where those lie side by side, some of the steps.
  const int64_t band = stride == 1 ? 16 : depth;
  const bool has_squares =
      sizeof(Factor) == 4 && source.dtype() == dtype && stride != 1 && depth >= 4 && width % 4 == 0;
  const std::vector<int64_t> steps = has_squares ? steps_in_source_order(words) : std::vector<int64_t>();
  for (const int64_t batch : offsets_along(source, roles.batch)) {
    for (int64_t start = 0; start < depth; start += band) {
      for (int64_t panel = 0; panel < roles.groups * panels; ++panel) {
        const int64_t first = panel % panels * width;
        const int64_t count = std::min(width, columns - first);
        const int64_t corner = batch + (panel / panels * columns + first) * stride;
        if (!steps.empty() && count == width) {
          transpose_panel(source.data() + corner * sizeof(Factor), stride * sizeof(Factor), steps, width,
                          reinterpret_cast<std::byte*>(to + panel * depth * width));
          continue;
        }
        for (int64_t step = start; step < std::min(start + band, depth); ++step) {
          Factor* row = to + (panel * depth + step) * width * Packing;
          const auto [offset, factors] = words[step];
          // With constants for these, the usual case is done in vectors.
          if (stride == 1 && factors == Packing) {
            pack_row(corner + offset, Packing, count, 1, row);
          } else {
            pack_row(corner + offset, factors, count, stride, row);
          }
          std::fill(row + count * Packing, row + width * Packing, Factor{0});
        }
      }
    }
    to += roles.groups * panels * depth * width * Packing;
  }
}

template <typename Factor, int64_t Packing>
void pack_as(const Tensor& source, const PanelLayout& layout, std::byte* to) {
  const auto copy = [from = source.data()](int64_t i) {
    Factor bits;
    std::memcpy(&bits, from + i * sizeof(Factor), sizeof(Factor));
    return bits;
  };
  const auto convert = [&](int64_t i) { return static_cast<Factor>(source.at(i).cast(layout.dtype).bits()); };
  auto* factors = reinterpret_cast<Factor*>(to);
  if (source.dtype() == layout.dtype) return pack_with<Factor, Packing>(copy, source, layout, factors);
  pack_with<Factor, Packing>(convert, source, layout, factors);
}

template <float (*Widen)(uint16_t)>
void pack_widened(const Tensor& source, const PanelLayout& layout, std::byte* to) {
  const auto widen = [from = source.data()](int64_t i) {
    uint16_t bits = 0;
    std::memcpy(&bits, from + i * sizeof(bits), sizeof(bits));
    return Widen(bits);
  };
  pack_with<float, 1>(widen, source, layout, reinterpret_cast<float*>(to));
}

}  // namespace

PanelShape PanelLayout::shape_for(const Tensor& source) const {
  const auto count_along = [&](std::span<const int64_t> axes) {
    size_t count = 1;
    for (const int64_t axis : axes) count *= source.shape()[axis];
    return count;
  };
  const size_t words = ceil_div(source.shape()[roles.steps.back()], packing);
  return {.matrices = count_along(roles.batch) * roles.groups,
          .steps = count_along(std::span(roles.steps).first(roles.steps.size() - 1)) * words,
          .columns = static_cast<size_t>(source.shape()[roles.column] / roles.groups),
          .item_bytes = static_cast<size_t>(packing * bytes_of(dtype)),
          .width = static_cast<size_t>(width)};
}

int64_t PanelLayout::bytes_for(const Tensor& source) const {
  return source.size() == 0 ? 0 : static_cast<int64_t>(shape_for(source).bytes());
}

void PanelLayout::pack(const Tensor& source, std::byte* to) const {
  if (dtype == DType::F32 && source.dtype() == DType::F16) return pack_widened<from_float16_bits>(source, *this, to);
  if (dtype == DType::F32 && source.dtype() == DType::BF16) return pack_widened<from_bfloat16_bits>(source, *this, to);
  if (bytes_of(dtype) == 8) return pack_as<uint64_t, 1>(source, *this, to);
  if (bytes_of(dtype) == 4) return pack_as<uint32_t, 1>(source, *this, to);
  if (bytes_of(dtype) == 2) return (packing == 1 ? pack_as<uint16_t, 1> : pack_as<uint16_t, 2>)(source, *this, to);
  (packing == 4 ? pack_as<uint8_t, 4> : packing == 2 ? pack_as<uint8_t, 2> : pack_as<uint8_t, 1>)(source, *this, to);
}

std::string PanelLayout::name() const {
  return fmt::format("panels of {}x{} {}: batch {}, steps {}, column {} in {}", width, packing, name_of(dtype),
                     fmt::join(roles.batch, " "), fmt::join(roles.steps, " "), roles.column, roles.groups);
}

}  // namespace ferrule::cpu
