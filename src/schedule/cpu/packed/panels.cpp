#include "schedule/cpu/packed/panels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/multiples.h"
#include "loop/packed.h"
#include "loop/simplify.h"
#include "ops/packed_matmul.h"
#include "ops/weight_stack.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

constexpr int64_t run_multiple = PackedPanels::run_multiple;
// An input that is rounded to bytes has one scale for each run, which fits a longer run less well.
constexpr int64_t longest_run = 128;
constexpr int64_t words_to_fetch_ahead = 512;

/// A panel is as wide as leaves room in the registers for four sums of each vector, and for unpacking.
TileShape tile_for(const Target& target) {
  return {target.has_fma ? 6 : 5, target.vector_registers / 8, target.vector_bytes / bytes_of(DType::F32),
          best_microkernel({}, target)};
}

const ops::PackedMatMul& format_of(const Node& node) { return *node.op.as<ops::PackedMatMul>(); }
int64_t depth_of(const Node& node) { return node.inputs[0].dim(-1).integer().value_or(0); }

/// The longest that never straddles two blocks, or 0.
int64_t run_length_of(const Node& node) {
  const int64_t depth = depth_of(node);
  const int64_t block_size = format_of(node).block_size;
  if (block_size >= depth) return ceil_div(depth, ceil_div(depth, longest_run) * run_multiple) * run_multiple;
  int64_t length = longest_run;
  while (length > 0 && block_size % length != 0) length -= run_multiple;
  return length;
}

/// Places [column][item] as [panel][item][column of the panel], for each matrix of a stack, and gives the chosen one.
/// What `copy(column, item, to)` does not write is zero.
template <typename Copy>
Expr in_panels(KernelWriter& kernel, const ops::WeightStack& stack, std::string layout, int64_t width, int64_t items,
               int64_t item_bytes, Copy copy) {
  const int64_t columns = stack.matrices.shape()[0] / stack.count;
  const int64_t matrix_bytes = round_up(columns, width) * items * item_bytes;
  const auto pack = [=](const Tensor& from, std::byte* to) {
    for (int64_t end = columns; end <= from.shape()[0]; end += columns) {
      for (int64_t first = end - columns; first < end; first += width, to += width * items * item_bytes) {
        std::memset(to, 0, width * items * item_bytes);
        for (int64_t column = first; column < std::min(first + width, end); ++column) {
          for (int64_t item = 0; item < items; ++item) {
            copy(from, column, item, to + (item * width + column - first) * item_bytes);
          }
        }
      }
    }
    std::memset(to, 0, word_bytes);
  };
  // A spare word follows, into which `load_from_byte` reads.
  const Expr all =
      kernel.weight({stack.matrices, fmt::format("{} {} in panels of {} from {}", items, layout, width, columns),
                     stack.count * matrix_bytes + word_bytes, pack});
  return stack.count == 1 ? all : loop::Buffer{all, DType::U8}.advanced(stack.chosen * matrix_bytes).pointer;
}

}  // namespace

bool PackedPanels::suit(const Node& node) {
  const auto is_known = [](Value input) {
    const std::optional<ops::WeightStack> stack = ops::WeightStack::behind(input);
    if (!stack || stack->matrices.size() == 0) return false;
    // Scales in half precision are widened as they are loaded.
    const DType stored = stack->matrices.dtype();
    return stored == input.dtype() ||
           (input.dtype() == DType::F32 && input.rank() > 0 && accumulator_for(stored) == DType::F32);
  };
  return node.op.as<ops::PackedMatMul>() != nullptr &&
         std::ranges::all_of(std::span(node.inputs).subspan(1), is_known) && depth_of(node) > 0 &&
         run_length_of(node) > 0;
}

PackedPanels::PackedPanels(KernelWriter& kernel)
    : tile(tile_for(kernel.target)),
      bits(static_cast<int>(format_of(*kernel.stage.anchor).bits)),
      codes_per_word(32 / bits),
      run_length(run_length_of(*kernel.stage.anchor)),
      runs(ceil_div(depth_of(*kernel.stage.anchor), run_length)),
      kernel_(kernel) {
  const Node& node = *kernel.stage.anchor;
  words_ = place_codes(node.inputs[1]);
  scales_ = place_parameter(node.inputs[2], format_of(node).block_size);
  const Value zero_points = node.inputs[3];
  if (zero_points.rank() == 0) {
    only_zero_point_ = loop::constant({DType::F32, tile.lanes}, zero_points.constant().at(0).real());
  } else {
    zero_points_ = place_parameter(zero_points, format_of(node).block_size);
  }
}

loop::Buffer PackedPanels::place_codes(Value codes) const {
  const ops::WeightStack stack = *ops::WeightStack::behind(codes);
  const auto copy = [length = stack.matrices.shape()[1]](const Tensor& from, int64_t column, int64_t word,
                                                         std::byte* to) {
    const int64_t first = word * word_bytes;
    if (first + word_bytes <= length) {
      std::memcpy(to, from.data() + column * length + first, word_bytes);
    } else if (first < length) {
      std::memcpy(to, from.data() + column * length + first, length - first);
    }
  };
  return {in_panels(kernel_, stack, "words", tile.columns(), runs * words_per_run(), word_bytes, copy), DType::I32};
}

/// One for each run: floats as they are, and packed zero points as whole bytes.
loop::Buffer PackedPanels::place_parameter(Value parameter, int64_t block_size) const {
  const ops::WeightStack stack = *ops::WeightStack::behind(parameter);
  const int64_t size = bytes_of(stack.matrices.dtype());
  const auto copy = [size, block_size, run_length = run_length, bits = bits](const Tensor& from, int64_t column,
                                                                             int64_t run, std::byte* to) {
    const std::byte* row = from.data() + column * from.shape()[1] * size;
    const int64_t block = run * run_length / block_size;
    if (is_float(from.dtype())) {
      std::memcpy(to, row + block * size, size);
    } else {
      *to = (row[block * bits / 8] >> (block * bits % 8)) & static_cast<std::byte>((1 << bits) - 1);
    }
  };
  const std::string layout = fmt::format("runs of {} from {}-bit blocks of {}", run_length, bits, block_size);
  return {in_panels(kernel_, stack, layout, tile.columns(), runs, size, copy), stack.matrices.dtype()};
}

loop::Buffer PackedPanels::words(const Expr& panel, const Expr& run) const {
  const Expr first = (panel * runs + run) * (words_per_run() * tile.columns());
  return {kernel_.code.let("words", words_.advanced(first).pointer), DType::I32};
}

std::vector<Expr> PackedPanels::load_words(const loop::Buffer& words, const Expr& number) const {
  const Expr first = number * tile.columns();
  for (int64_t line = 0; line < tile.columns(); line += cache_line_words) {
    kernel_.code.prefetch(words, loop::simplify(first + line + words_to_fetch_ahead), 1);
  }
  std::vector<Expr> vectors(tile.vectors);
  for (int v = 0; v < tile.vectors; ++v) {
    vectors[v] = kernel_.code.let("word", words[loop::ramp(loop::simplify(first + v * tile.lanes), 1, tile.lanes)]);
  }
  return vectors;
}

Expr PackedPanels::load_from_byte(const loop::Buffer& words, const Expr& number, int vector, int byte) const {
  const Expr first = loop::simplify((number * tile.columns() + vector * tile.lanes) * word_bytes + byte);
  return loop::repack(DType::I32,
                      loop::Buffer{words.pointer, DType::U8}[loop::ramp(first, 1, tile.lanes * word_bytes)]);
}

Expr PackedPanels::load_parameter(const loop::Buffer& parameter, const Expr& panel, const Expr& run,
                                  const Expr& vector) const {
  const Expr first = loop::simplify((panel * runs + run) * tile.columns() + vector * tile.lanes);
  return kernel_.code.let("parameter", loop::cast(DType::F32, parameter[loop::ramp(first, 1, tile.lanes)]));
}

Expr PackedPanels::scale(const Expr& panel, const Expr& run, const Expr& vector) const {
  return load_parameter(scales_, panel, run, vector);
}

Expr PackedPanels::zero_point(const Expr& panel, const Expr& run, const Expr& vector) const {
  return only_zero_point_.defined() ? only_zero_point_ : load_parameter(zero_points_, panel, run, vector);
}

bool PackedPanels::has_whole_zero_points() const {
  const Value zero_points = kernel_.stage.anchor->inputs[3];
  if (zero_points.rank() > 0) return !is_float(zero_points.dtype());
  const double only = zero_points.constant().at(0).real();
  return only == std::trunc(only) && std::abs(only) <= UINT8_MAX;
}

Dim PackedPanels::count() const { return loop::simplify(loop::ceil_div(kernel_.result.dim(-1), tile.columns())); }

void PackedPanels::for_each_vector(const Expr& panel, FunctionRef<void(const Expr&, const Lanes&)> body) const {
  const Dim& columns = kernel_.result.dim(-1);
  const Expr vectors =
      loop::simplify(loop::min(loop::ceil_div(columns, tile.lanes) - panel * tile.vectors, tile.vectors));
  kernel_.code.repeat("vector", vectors, [&](const Expr& vector) {
    const Expr first = panel * tile.columns() + vector * tile.lanes;
    const Expr is_whole = loop::simplify(columns % tile.lanes == 0) || first + tile.lanes <= columns;
    kernel_.code.when(
        is_whole, [&] { body(vector, {first, tile.lanes}); },
        [&] { body(vector, Lanes::before(first, tile.lanes, columns)); });
  });
}

loop::Buffer PackedPanels::unpack(const Expr& panel) const {
  loop::Builder& code = kernel_.code;
  const int width = tile.columns();
  const loop::Buffer room = kernel_.scratch(DType::F32, padded_depth() * width);
  code.grid({runs, int64_t{tile.vectors}}, [&](const Index& at) {
    const loop::Buffer source = words(panel, at[0]);
    const Expr factor = scale(panel, at[0], at[1]);
    const Expr zero = zero_point(panel, at[0], at[1]);
    code.repeat("word", words_per_run(), [&](const Expr& number) {
      const Expr column = at[1] * tile.lanes;
      const Expr word = code.let("word", source[loop::ramp(number * width + column, 1, tile.lanes)]);
      const Expr step = at[0] * run_length + number * codes_per_word;
      const loop::Buffer rows{code.let("rows", room.advanced(step * width + column).pointer)};
      for (int i = 0; i < codes_per_word; ++i) {
        const Expr value = loop::cast(DType::F32, (word >> (i * bits)) & ((1 << bits) - 1));
        code.store(rows, loop::ramp(int64_t{i} * width, 1, tile.lanes), (value - zero) * factor);
      }
    });
  });
  return room;
}

}  // namespace ferrule::cpu
