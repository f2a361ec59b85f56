// RoiAlign, with vectors along the channels. A bin's totals stay in registers while its samples go by.

#include "ops/nn/align_regions.h"

#include "loop/simplify.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::AlignRegions;

/// A sample's position and weights are worked out once for this many vectors of channels.
constexpr int vectors_for_each_sample = 8;
/// An adaptive grid is bounded by the image. A fixed one with more samples than this along a side may take any time.
constexpr int64_t most_quick_samples = 16;

/// Covers the channels with lists of vectors.
void for_each_channel_block(loop::Builder& code, const Dim& channels, int lanes,
                            FunctionRef<void(const std::vector<Lanes>&)> body) {
  const auto cover = [&](const Expr& first, int64_t count) {
    std::vector<Lanes> vectors;
    for (int64_t i = 0; i < count; i += lanes) {
      vectors.push_back(i + lanes <= count ? Lanes{first + i, lanes} : Lanes::before(first + i, lanes, first + count));
    }
    if (count > 0) body(vectors);
  };
  const int width = vectors_for_each_sample * lanes;
  const Expr whole_end = loop::simplify(channels - channels % width);
  code.range("channel", int64_t{0}, whole_end, width, [&](const Expr& first) { cover(first, width); });
  if (channels.integer()) return cover(whole_end, *channels.integer() % width);
  for_each_vector(code, whole_end, channels, lanes, [&](const Lanes& vector) { body({vector}); });
}

void write_align_regions(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const AlignRegions& op = *kernel.stage.root().op.as<AlignRegions>();
  const std::vector<Operand> inputs = kernel.operands(kernel.stage.root());
  const Operand& x = inputs[0];
  const Operand& boxes = inputs[1];
  const Operand& image = inputs[2];
  const Dim& channels = x.dim(3);
  const int lanes = lanes_along(channels, kernel.lanes());
  const Expr channel = loop::index_variable("channel", channels);
  const int64_t side = std::min(op.samples, int64_t{1} << 16);
  const Dim most_taps = side > 0 ? 4 * side * side : loop::max_size;
  kernel.has_long_tasks = op.samples > most_quick_samples;

  const auto add_tap = [&](Accumulators& totals, const AlignRegions::Tap& tap, const std::vector<Lanes>& vectors) {
    const Expr pixel = x({tap.pixel[0], tap.pixel[1], tap.pixel[2], channel});
    const auto add_pixel = [&] {
      for (int64_t i = 0; i < std::ssize(vectors); ++i)
        totals.add(i, vectorise(pixel, {{}, channel, vectors[i]}) * tap.weight);
    };
    const auto add_zero = [&] {
      if (op.combine == loop::Operation::Add) return;
      for (int64_t i = 0; i < std::ssize(vectors); ++i) totals.add(i, loop::constant({x.dtype, lanes}, 0));
    };
    code.when(tap.weight != 0, add_pixel, add_zero);
  };

  const int64_t bin_cycles = 100 + 16 * loop::estimate(channels) / lanes;
  spread(kernel, {boxes.dim(0), op.rows}, std::min(op.columns, task_cycles) * bin_cycles, [&](const Index& at) {
    const AlignRegions::Samples down = op.samples_of(code, x, boxes, at[0], 0, at[1]);
    code.repeat("column", op.columns, [&](const Expr& column) {
      const AlignRegions::Samples across = op.samples_of(code, x, boxes, at[0], 1, column);
      const Expr destination = kernel.result({at[0], at[1], column, channel});
      for_each_channel_block(code, channels, lanes, [&](const std::vector<Lanes>& vectors) {
        Accumulators totals(code, op.combine, {x.dtype, lanes}, std::ssize(vectors), most_taps);
        AlignRegions::for_each_sample(code, x, image({at[0]}), down, across,
                                      [&](std::span<const AlignRegions::Tap> taps) {
                                        for (const AlignRegions::Tap& tap : taps) add_tap(totals, tap, vectors);
                                        totals.end_step(std::ssize(taps));
                                      });
        for (int64_t i = 0; i < std::ssize(vectors); ++i)
          store_vector(code, destination, {{}, channel, vectors[i]}, totals.total(i));
      });
    });
  });
}

}  // namespace

const Generator align_regions_generator{
    "align_regions", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<AlignRegions>() != nullptr; },
    write_align_regions};

}  // namespace ferrule::cpu
