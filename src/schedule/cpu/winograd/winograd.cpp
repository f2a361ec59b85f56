// Winograd convolution. A block of patches is transformed, multiplied by the transformed weights in one matrix product
// for each point of a patch, and transformed back into the epilogue. The windows that fail the range check are then
// summed directly, and their results stored again.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/multiples.h"
#include "loop/simplify.h"

#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/convolution.h"
#include "schedule/cpu/products/product.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/unroll_and_jam.h"
#include "schedule/cpu/window_input.h"
#include "schedule/cpu/winograd/plan.h"
#include "schedule/cpu/winograd/range_check.h"
#include "schedule/cpu/winograd/toom_cook.h"
#include "schedule/cpu/winograd/weights.h"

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

/// Where a patch's first result is.
struct PatchCorner {
  Expr image;
  Expr plane;
  Expr top;
  Expr left;
};

TileShape tile_for(const Target& target, const Dim& patches, const WinogradPlan& plan) {
  TileShape tile = TileShape::best_for(target, patches, plan.channels, plan.features);
  tile.longest_sum = WinogradPlan::longest_sum;
  return tile;
}

class WinogradWriter {
 public:
  WinogradWriter(KernelWriter& kernel, const CheckedPlan& checked)
      : kernel_(kernel),
        code_(kernel.code),
        checked_(checked),
        plan_(checked.plan),
        down_(plan_.axes[0]),
        across_(plan_.axes[1]),
        lanes_(kernel.lanes()),
        x_(with_channels_last(kernel, kernel.operand(kernel.stage.anchor->inputs[0]))),
        epilogue_(kernel),
        patches_(product(plan_.patch_grid())),
        tile_(tile_for(kernel.target, patches_, plan_)),
        inputs_(plan_.points(), round_up(plan_.channels, lanes_)),
        sums_(plan_.points(), round_up(plan_.features, tile_.columns())) {}

  void write() {
    const int64_t patch_size = inputs_.stride + sums_.stride;
    const auto patches_within = [&](int64_t bytes, int64_t fewest_tiles) {
      return std::max(bytes / (patch_size * bytes_of(DType::F32) * tile_.rows), fewest_tiles) * tile_.rows;
    };
    // After the patches comes room to list all their pixels, and then a word of failures for each.
    const int64_t list_size =
        int64_t{down_.results} * across_.results * pixel_rank() * bytes_of(DType::I64) / bytes_of(DType::F32);
    const int64_t room_per_patch = patch_size + list_size + 1;
    const auto write_blocks = [&](int64_t block, const Buffer& memory, const Expr& number) {
      inputs_.memory = memory;
      sums_.memory = {code_.let("sums", memory.advanced(block * inputs_.stride).pointer)};
      failed_pixels_ = {memory.advanced(block * patch_size).pointer, DType::I64};
      failures_ = {memory.advanced(block * (patch_size + list_size)).pointer, DType::I32};
      write_block(code_.let("first", number * block), code_.let("count", loop::min(patches_ - number * block, block)));
    };

    // With enough patches each thread takes whole blocks, which never leave its cache. Otherwise all share each stage.
    const int64_t own_block = patches_within(kernel_.target.l2_bytes * 3 / 4, 2);
    if (loop::estimate(patches_) >= 8 * own_block) {
      spread(kernel_, {loop::ceil_div(patches_, own_block)}, own_block * patch_size, [&](const Index& at) {
        write_blocks(own_block, kernel_.scratch(DType::F32, own_block * room_per_patch), at[0]);
      });
    } else {
      const int64_t block = std::max(patches_within(0, 8), round_up(loop::estimate(patches_), tile_.rows));
      const Stored memory = kernel_.temporary({DType::F32, {Dim(block * room_per_patch)}});
      code_.repeat("block", loop::ceil_div(patches_, block),
                   [&](const Expr& i) { write_blocks(block, memory.buffer(), i); });
    }
  }

 private:
  int64_t pixel_rank() const { return kernel_.result.rank() - 1; }

  /// The position, in the input or the result, that is at a row and column of the plane of `corner`.
  Index pixel_at(const PatchCorner& corner, const Expr& y, const Expr& x) const {
    Index at{y, x};
    at.insert(at.begin() + plan_.plane_axis, corner.plane);
    at.erase(at.begin(), at.end() - (pixel_rank() - 1));
    at.insert(at.begin(), corner.image);
    return at;
  }

  PatchCorner corner_of(const Expr& patch) {
    const Index at = unflatten(patch, plan_.patch_grid());
    return {code_.let("image", at[0]), code_.let("plane", at[1]), code_.let("top", down_.first_result(at[2])),
            code_.let("left", across_.first_result(at[3]))};
  }

  void write_block(const Expr& first, const Expr& count) {
    const auto for_each_patch = [&](const Patches& patches,
                                    void (WinogradWriter::*stage)(const Expr&, const PatchCorner&)) {
      spread(kernel_, {count}, 4 * patches.stride / lanes_,
             [&](const Index& patch) { (this->*stage)(patch[0], corner_of(first + patch[0])); });
    };
    for_each_patch(inputs_, &WinogradWriter::transform_input);
    multiply(count);
    for_each_patch(sums_, &WinogradWriter::transform_sums);
    const PixelList failed = list_failures(first, count);
    code_.when(failed.count > 0, [&] { convolve_pixels(kernel_, x_, epilogue_, failed); });
  }

  PixelList list_failures(const Expr& first, const Expr& count) {
    const Expr listed = code_.local("listed", int64_t{0});
    code_.repeat("patch", count, [&](const Expr& patch) {
      const Expr failures = code_.let("failures", loop::cast(DType::I64, failures_[patch]));
      code_.when(failures != 0, [&] {
        const PatchCorner corner = corner_of(first + patch);
        code_.grid({down_.results_from(corner.top), across_.results_from(corner.left)}, [&](const Index& at) {
          const Index pixel = pixel_at(corner, corner.top + at[0] * down_.window.dilation,
                                       corner.left + at[1] * across_.window.dilation);
          for (int64_t i = 0; i < pixel_rank(); ++i) code_.store(failed_pixels_, listed * pixel_rank() + i, pixel[i]);
          code_.assign(listed, listed + ((failures >> (at[0] * across_.results + at[1])) & 1));
        });
      });
    });

    // The code is made for many pixels, since a few take little time anyway.
    constexpr int64_t typical_count = 256;
    const Expr total = loop::size_variable("failed", {0, loop::max_size}, typical_count);
    code_.append(loop::Let{total, listed});
    return {total, [this](const Expr& number) {
              Index pixel(pixel_rank());
              for (int64_t i = 0; i < pixel_rank(); ++i) {
                pixel[i] = code_.let("position", failed_pixels_[number * pixel_rank() + i]);
              }
              return pixel;
            }};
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

  /// The channels of each point in one row of one plane of a patch, or zeros where that is padding.
  std::vector<Buffer> input_row(PatchCorner corner, const Expr& plane, const Expr& row) {
    const Expr zeros = kernel_.zeros(plan_.plane_channels());
    corner.plane = code_.let("plane", loop::simplify(plan_.planes.source(corner.plane, plane)));
    const Expr y = code_.let("y", down_.window.source(corner.top, row));
    Expr has_row = is_within(y, down_.window.input);
    if (plan_.planes.is_padded()) has_row = has_row && is_within(corner.plane, plan_.planes.input);

    std::vector<Buffer> pixels;
    for (int i = 0; i < across_.points(); ++i) {
      const Expr x = across_.window.source(corner.left, i);
      const Index at = pixel_at(corner, y, x);
      Expr offset = int64_t{0};
      for (int64_t axis = 0; axis < pixel_rank(); ++axis) offset = offset + at[axis] * x_.strides[axis];
      const Expr is_inside = has_row && is_within(x, across_.window.input);
      pixels.push_back({code_.let("pixel", loop::select(is_inside, x_.origin.advanced(offset).pointer, zeros))});
    }
    return pixels;
  }

  void transform_input(const Expr& patch, const PatchCorner& corner) {
    RangeCheck check(kernel_, checked_);
    code_.repeat("row", down_.points(), [&](const Expr& row) {
      code_.repeat("plane_tap", plan_.plane_taps(), [&](const Expr& plane) {
        const std::vector<Buffer> pixels = input_row(corner, plane, row);
        const Buffer first = inputs_.at(patch, row * across_.points()).advanced(plane * plan_.plane_channels());
        const Buffer start{code_.let("start", first.pointer)};
        transform_rows(across_.transforms().input, pixels, plan_.plane_channels(), lanes_,
                       [&](int i, const Lanes& lanes, const Expr& value) {
                         code_.store(start, lanes.positions(i * inputs_.row), value);
                       });
        check.measure_row(row, plane, pixels);
      });
    });
    transform_columns(down_.transforms().input, inputs_, patch);
    code_.store(failures_, patch, check.failures(inputs_.at(patch, 0), plan_.points() * inputs_.row));
  }

  void multiply(const Expr& count) {
    const Buffer weights{
        kernel_.weight(plan_.packed(ops::constant_behind(kernel_.stage.anchor->inputs[1]), tile_.columns()))};
    const Product product{
        .batch = {Dim(int64_t{plan_.points()})},
        .rows = count,

        .columns = Dim(sums_.row),
        .depth = Dim(plan_.channels),
        .tile = tile_,
        .panel = [&](const Index& point, const Expr& number) -> Buffer {
          return {code_.let(
              "panel",
              weights.advanced((plan_.matrix_at(point[0]) * sums_.row + number * tile_.columns()) * plan_.channels)
                  .pointer)};
        },
        .panels_are_constant = true,
        .locate = [&](const Index& point, std::span<const Expr> rows) -> Product::Walk {
          std::vector<Buffer> starts;
          for (const Expr& row : rows) starts.push_back({code_.let("start", inputs_.at(row, point[0]).pointer)});
          return [this, starts](RowReader& tile) { tile.accumulate(starts, 1, 0, plan_.channels); };
        },
        .store =
            [&](const Index& point, const Expr& row, const Lanes& columns, const Expr& sum) {
              code_.store(sums_.memory, columns.positions(row * sums_.stride + point[0] * sums_.row), sum);
            }};
    write_product(kernel_, product);
  }

  void transform_sums(const Expr& patch, const PatchCorner& corner) {
    transform_columns(down_.transforms().result, sums_, patch);
    // Two vectors as one interleave their work, which hides the latency of a long activation.
    const bool is_long = epilogue_.cycles() > 8 && plan_.features % (2 * lanes_) == 0;
    const int store_lanes = is_long ? 2 * lanes_ : lanes_;
    const int factor = std::clamp<int>(epilogue_.vectors_to_interleave() * lanes_ / store_lanes, 1,
                                       std::bit_floor<unsigned>(across_.results));
    code_.repeat("row", down_.results_from(corner.top), [&](const Expr& row) {
      const Buffer start{code_.let("start", sums_.at(patch, row * across_.points()).pointer)};
      std::vector<Buffer> points(across_.points());
      for (int i = 0; i < across_.points(); ++i) points[i] = start.advanced(i * sums_.row);
      const Expr y = code_.let("y", corner.top + row * down_.window.dilation);
      const auto store = [&](const Expr& i, const Lanes& lanes, const Expr& value) {
        epilogue_.store_at(pixel_at(corner, y, corner.left + i * across_.window.dilation), lanes, value);
      };
      const Expr results = code_.let("results", across_.results_from(corner.left));

      transform_rows(across_.transforms().result, points, plan_.features, store_lanes,
                     [&](int i, const Lanes& lanes, const Expr& value) {
                       if (factor > 1) return code_.store(points[i], lanes.positions(), value, lanes.mask);
                       code_.when(i < results, [&] { store(int64_t{i}, lanes, value); });
                     });
      if (factor == 1) return;
      for_each_vector(code_, 0, plan_.features, store_lanes, [&](const Lanes& lanes) {
        unroll_and_jam(code_, results, factor,
                       [&](const Expr& i) { store(i, lanes, start.load(lanes.positions(i * sums_.row), lanes.mask)); });
      });
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const CheckedPlan& checked_;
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
  Buffer failures_;
  Buffer failed_pixels_;
};

Generator::Write plan_winograd(const KernelWriter& kernel) {
  if (!kernel.options.winograd || !convolution_generator.accepts(kernel)) return nullptr;
  const Node& node = *kernel.stage.anchor;
  const Tensor weights = ops::constant_behind(node.inputs[1]);
  // Factors are rounded to bfloat16 only where the direct product in that type is the faster.
  if (!weights || ops::FactorTypes::of(node)) return nullptr;
  const std::optional<CheckedPlan> checked = first_to_suit(WinogradPlan::candidates(node, kernel.target), weights);
  if (!checked) return nullptr;
  return [checked](KernelWriter& writer) {
    writer.code.when(
        checked->plan.suits_the_sizes(), [&] { WinogradWriter(writer, *checked).write(); },
        [&] { convolution_generator.plan(writer)(writer); });
  };
}

}  // namespace

const Generator winograd_generator{"winograd", plan_winograd};

}  // namespace ferrule::cpu
