// Winograd convolution. A block of patches is transformed, multiplied by the transformed weights in one matrix product
// for each point of a patch, and transformed back into the epilogue.

#include <algorithm>
#include <cmath>

#include "base/multiples.h"
#include "loop/simplify.h"

#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/product.h"

#include "schedule/cpu/threads.h"
#include "schedule/cpu/toom_cook.h"
#include "schedule/cpu/window_input.h"
#include "schedule/cpu/winograd_plan.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;

/// matrix * vectors, with no work for the zeros and ones.
std::vector<Expr> transform(loop::Builder& code, const Matrix& matrix, const std::vector<Expr>& vectors) {
  std::vector<Expr> results;
  for (const std::vector<double>& row : matrix) {
    const auto is_one = [](double factor) { return static_cast<float>(factor) == 1; };
    const size_t plain = std::ranges::find_if(row, is_one) - row.begin();
    Expr sum = plain < row.size() ? vectors[plain] : Expr();
    for (size_t i = 0; i < row.size(); ++i) {
      if (i == plain || row[i] == 0) continue;
      const Expr factor = loop::constant(vectors[i].type(), row[i]);
      sum = !sum.defined()    ? vectors[i] * factor
            : is_one(row[i])  ? sum + vectors[i]
            : is_one(-row[i]) ? sum - vectors[i]
                              : loop::multiply_add(vectors[i], factor, sum);
    }
    results.push_back(code.let("transformed", sum));
  }
  return results;
}

/// Transformed patches: [patch][point][length], with rows padded so that they need no masks.
struct Patches {
  Buffer memory;
  int64_t row;
  int64_t stride;

  // The extra cache line keeps the rows of a register tile out of each other's cache sets.
  Patches(int points, int64_t length) : row(length), stride(round_up(points * length, 32) + 16) {}
  Buffer at(const Expr& patch, const Expr& point) const {
    return memory.advanced(loop::simplify(patch * stride + point * row));
  }
};

class WinogradWriter {
 public:
  WinogradWriter(KernelWriter& kernel, const WinogradPlan& plan)
      : kernel_(kernel),
        code_(kernel.code),
        plan_(plan),
        down_(plan.axes[0]),
        across_(plan.axes[1]),
        lanes_(kernel.lanes()),
        x_(place_input()),
        epilogue_(kernel),
        patches_(product(plan.patch_grid())),
        tile_(TileShape::best_for(kernel.target, patches_, plan.channels, plan.features)),
        inputs_(plan.points(), round_up(plan.channels, lanes_)),
        sums_(plan.points(), round_up(plan.features, tile_.columns())) {}

  void write() {
    const int64_t patch_size = inputs_.stride + sums_.stride;
    const auto patches_within = [&](int64_t bytes, int64_t fewest_tiles) {
      return std::max(bytes / (patch_size * bytes_of(DType::F32) * tile_.rows), fewest_tiles) * tile_.rows;
    };
    const auto write_blocks = [&](int64_t block, const Buffer& memory, const Expr& number) {
      inputs_.memory = memory;
      sums_.memory = {code_.let("sums", memory.advanced(block * inputs_.stride).pointer)};
      write_block(code_.let("first", number * block), code_.let("count", loop::min(patches_ - number * block, block)));
    };

    // With enough patches each thread takes whole blocks, which never leave its cache. Otherwise all share each stage.
    const int64_t own_block = patches_within(kernel_.target.l2_bytes * 3 / 4, 2);
    if (loop::estimate(patches_) >= 8 * own_block) {
      spread(kernel_, {loop::ceil_div(patches_, own_block)}, own_block * patch_size, [&](const Index& at) {
        write_blocks(own_block, kernel_.scratch(DType::F32, own_block * patch_size), at[0]);
      });
    } else {
      const int64_t block = std::max(patches_within(0, 8), round_up(loop::estimate(patches_), tile_.rows));
      const Stored memory = kernel_.temporary({DType::F32, {Dim(block * patch_size)}});
      code_.repeat("block", loop::ceil_div(patches_, block),
                   [&](const Expr& i) { write_blocks(block, memory.buffer(), i); });
    }
  }

 private:
  Strided place_input() {
    Strided x = with_channels_last(kernel_, kernel_.operand(kernel_.group.anchor->inputs[0]));
    if (x.shape.size() == 3) x.strides.insert(x.strides.begin() + 1, int64_t{0});
    return x;
  }

  void write_block(const Expr& first, const Expr& count) {
    const auto for_each_patch = [&](const Patches& patches, void (WinogradWriter::*stage)(const Expr&, const Index&)) {
      spread(kernel_, {count}, 4 * patches.stride / lanes_, [&](const Index& patch) {
        Index corner = unflatten(first + patch[0], plan_.patch_grid());
        corner = {code_.let("image", corner[0]), code_.let("top", down_.first_result(corner[1])),
                  code_.let("left", across_.first_result(corner[2]))};
        (this->*stage)(patch[0], corner);
      });
    };
    for_each_patch(inputs_, &WinogradWriter::transform_input);
    multiply(count);
    for_each_patch(sums_, &WinogradWriter::transform_sums);
  }

  /// Applies a matrix to vectors from `sources` along the whole length of a row, and hands the results to `store`.
  void transform_rows(const Matrix& matrix, const std::vector<Buffer>& sources, int64_t length, int lane_count,
                      FunctionRef<void(int, const Lanes&, const Expr&)> store) {
    for_each_vector(code_, 0, length, lane_count, [&](const Lanes& lanes) {
      std::vector<Expr> vectors;
      for (const Buffer& source : sources)
        vectors.push_back(code_.let("vector", source.load(lanes.positions(), lanes.mask)));
      const std::vector<Expr> results = transform(code_, matrix, vectors);
      for (int i = 0; i < std::ssize(results); ++i) store(i, lanes, results[i]);
    });
  }

  /// Down each column of a patch, in place.
  void transform_columns(const Matrix& matrix, const Patches& patches, const Expr& patch) {
    if (down_.points() == 1) return;
    code_.repeat("column", across_.points(), [&](const Expr& column) {
      std::vector<Buffer> rows(down_.points());
      const Buffer top{code_.let("top", patches.at(patch, column).pointer)};
      for (int i = 0; i < down_.points(); ++i) rows[i] = top.advanced(i * across_.points() * patches.row);
      transform_rows(matrix, rows, patches.row, lanes_, [&](int i, const Lanes& lanes, const Expr& value) {
        code_.store(rows[i], lanes.positions(), value, lanes.mask);
      });
    });
  }

  void transform_input(const Expr& patch, const Index& corner) {
    const Expr zeros = kernel_.zeros(plan_.channels);

    code_.repeat("row", down_.points(), [&](const Expr& row) {
      const Expr y = code_.let("y", down_.window.source(corner[1], row));
      std::vector<Buffer> pixels(across_.points());
      for (int i = 0; i < across_.points(); ++i) {
        const Expr x = across_.window.source(corner[2], i);
        const Buffer pixel = x_.origin.advanced(corner[0] * x_.strides[0] + y * x_.strides[1] + x * x_.strides[2]);
        pixels[i] = {
            code_.let("pixel", loop::select(is_within(y, down_.window.input) && is_within(x, across_.window.input),
                                            pixel.pointer, zeros))};
      }
      const Buffer start{code_.let("start", inputs_.at(patch, row * across_.points()).pointer)};
      transform_rows(ToomCook(across_.results, across_.taps()).input, pixels, plan_.channels, lanes_,
                     [&](int i, const Lanes& lanes, const Expr& value) {
                       code_.store(start, lanes.positions(i * inputs_.row), value);
                     });
    });
    transform_columns(ToomCook(down_.results, down_.taps()).input, inputs_, patch);
  }

  void multiply(const Expr& count) {
    const Buffer weights{
        kernel_.weight(plan_.packed(kernel_.constant_behind(kernel_.group.anchor->inputs[1]), tile_.columns()))};
    const Product product{
        .batch = {Dim(int64_t{plan_.points()})},
        .rows = count,

        .columns = Dim(sums_.row),
        .depth = Dim(plan_.channels),
        .tile = tile_,
        .panel = [&](const Index& point, const Expr& number) -> Buffer {
          return {code_.let(
              "panel", weights.advanced((point[0] * sums_.row + number * tile_.columns()) * plan_.channels).pointer)};
        },
        .panels_are_constant = true,
        .locate = [&](const Index& point, std::span<const Expr> rows) -> Product::Walk {
          std::vector<Buffer> starts;
          for (const Expr& row : rows) starts.push_back({code_.let("start", inputs_.at(row, point[0]).pointer)});
          return [this, starts](RegisterTile& tile) { tile.accumulate(starts, 1, 0, plan_.channels); };
        },
        .store =
            [&](const Index& point, const Expr& row, const Lanes& columns, const Expr& sum) {
              code_.store(sums_.memory, columns.positions(row * sums_.stride + point[0] * sums_.row), sum);
            }};
    write_product(kernel_, product);
  }

  void transform_sums(const Expr& patch, const Index& corner) {
    transform_columns(ToomCook(down_.results, down_.taps()).result, sums_, patch);
    // Two vectors as one interleave their work, which hides the latency of a long activation.
    const bool is_long = epilogue_.cycles() > 8 && plan_.features % (2 * lanes_) == 0;
    const int store_lanes = is_long ? 2 * lanes_ : lanes_;
    const Expr rows =
        loop::min(loop::ceil_div(down_.window.output() - corner[1], down_.window.dilation), down_.results);
    code_.repeat("row", rows, [&](const Expr& row) {
      const Buffer start{code_.let("start", sums_.at(patch, row * across_.points()).pointer)};
      std::vector<Buffer> points(across_.points());
      for (int i = 0; i < across_.points(); ++i) points[i] = start.advanced(i * sums_.row);
      const Expr y = code_.let("y", corner[1] + row * down_.window.dilation);

      transform_rows(ToomCook(across_.results, across_.taps()).result, points, plan_.features, store_lanes,
                     [&](int i, const Lanes& lanes, const Expr& value) {
                       const Expr x = corner[2] + i * across_.window.dilation;
                       const Index pixel = kernel_.result.rank() == 3 ? Index{corner[0], x} : Index{corner[0], y, x};
                       code_.when(x < across_.window.output(), [&] { epilogue_.store_at(pixel, lanes, value); });
                     });
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const WinogradPlan& plan_;
  const PatchAxis& down_;
  const PatchAxis& across_;
  const int lanes_;
  const Strided x_;
  const Epilogue epilogue_;
  const Dim patches_;
  const TileShape tile_;
  Patches inputs_;
  Patches sums_;
};

bool accepts(const KernelWriter& kernel) {
  if (!kernel.options.winograd || !convolution_generator.accepts(kernel)) return false;
  const Node& node = *kernel.group.anchor;
  // Factors are rounded to bfloat16 only where the direct product in that type is the faster.
  return kernel.constant_behind(node.inputs[1]) && WinogradPlan::choose(node, kernel.target) &&
         Arithmetic::best_for(kernel, node.inputs[0], node.inputs[1], 1)->left == DType::F32;
}

void write_winograd(KernelWriter& kernel) {
  WinogradWriter(kernel, *WinogradPlan::choose(*kernel.group.anchor, kernel.target)).write();
}

}  // namespace

const Generator winograd_generator{"winograd", accepts, write_winograd};

}  // namespace ferrule::cpu
