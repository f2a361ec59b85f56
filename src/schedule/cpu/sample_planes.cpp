// GridSample with channels first, in vectors along the points. A task works out the taps of a block of points once, and
// then takes them through several planes. No thread reads what another wrote.

#include "ops/nn/sample_planes.h"

#include <numeric>

#include "graph/plain_loops.h"
#include "loop/simplify.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::SamplePlanes;

// The taps of this many points leave most of the first-level cache to the plane.
constexpr int64_t points_in_block = 256;
// Finding the taps takes about as long as sampling a few planes.
constexpr int64_t planes_in_block = 32;
constexpr int64_t cycles_for_each_sample = 3;

/// The planes in memory, so that a pixel's address is one addition to that of its plane.
Operand stored_planes(KernelWriter& kernel, Value x) {
  if (!kernel.computes(x) && !x.constant()) return kernel.operand(x);
  const Stored copy = materialise(kernel, kernel.operand(x));
  return {copy, copy};
}

/// For vectors whose number is a power of two.
Expr end_to_end(std::span<const Expr> vectors) {
  if (vectors.size() == 1) return vectors[0];
  std::vector<int> order(vectors.size() * vectors[0].lanes());
  std::iota(order.begin(), order.end(), 0);
  const size_t half = vectors.size() / 2;
  return loop::shuffle({end_to_end(vectors.first(half)), end_to_end(vectors.last(half))}, std::move(order));
}

/// The taps of a block of points in one row of the image. Each point has two neighbouring pixels, which are one load.
class RowTaps {
 public:
  explicit RowTaps(loop::Builder& code)
      : code_(code),
        starts_(code.stack_buffer("starts", DType::I64, points_in_block)),
        weights_(code.stack_buffer("weights", DType::F32, 2 * points_in_block)) {}

  /// At the border both taps may be one pixel. Even the masked lanes are given a pair within the plane.
  void store(const SamplePlanes::Tap& left, const SamplePlanes::Tap& right, const Dim& pixels, const Binding& points) {
    const Expr start = loop::min(left.pixel, pixels - 2);
    code_.store(starts_, points.lanes.positions(), vectorise(start, points));
    for (const int64_t side : {0, 1}) {
      const auto share = [&](const SamplePlanes::Tap& tap) {
        return loop::select(tap.pixel == start + side, tap.weight, 0.0);
      };
      code_.store(weights_, points.lanes.positions(side * points_in_block),
                  vectorise(share(left) + share(right), points));
    }
  }

  Expr sample(const loop::Buffer& plane, const Lanes& points) const {
    std::vector<Expr> pairs(points.count);
    for (int i = 0; i < points.count; ++i) pairs[i] = plane[loop::ramp(starts_[points.first + i], 1, 2)];
    const Expr both = end_to_end(pairs);
    const auto term = [&](int side) {
      std::vector<int> order(points.count);
      for (int i = 0; i < points.count; ++i) order[i] = 2 * i + side;
      return SamplePlanes::weighted(loop::shuffle({both}, order), weights_[points.positions(side * points_in_block)]);
    };
    return term(0) + term(1);
  }

 private:
  loop::Builder& code_;
  const loop::Buffer starts_;
  const loop::Buffer weights_;
};

void sample_in_pairs(KernelWriter& kernel) {
  loop::Builder& code = kernel.code;
  const Node& node = kernel.stage.root();
  const Operand x = stored_planes(kernel, node.inputs[0]);
  const Operand grid = kernel.operand(node.inputs[1]);
  const Dim& channels = x.dim(1);
  const Dim& points = grid.dim(1);
  const int lanes = lanes_along(points, kernel.lanes());
  const Expr place = loop::variable("place", DType::I64, {0, points_in_block - 1});

  const Shape tasks =
      simplified({x.dim(0), loop::ceil_div(channels, planes_in_block), loop::ceil_div(points, points_in_block)});
  const int64_t samples =
      std::min(steps_to_expect(channels), planes_in_block) * std::min(steps_to_expect(points), points_in_block);
  spread(kernel, tasks, samples * cycles_for_each_sample, [&](const Index& task) {
    const Expr& image = task[0];
    const Expr first = code.let("first", task[2] * points_in_block);
    const Expr count = code.let("count", loop::simplify(loop::min(points - first, points_in_block)));
    const SamplePlanes::Taps taps = node.op.as<SamplePlanes>()->taps_at(grid, image, first + place);
    RowTaps upper(code);
    RowTaps lower(code);
    for_each_vector(code, 0, count, lanes, [&](const Lanes& vector) {
      upper.store(taps[0], taps[1], x.dim(2), {{}, place, vector});
      lower.store(taps[2], taps[3], x.dim(2), {{}, place, vector});
    });

    const Expr end = loop::min((task[1] + 1) * planes_in_block, channels);
    code.range("channel", task[1] * planes_in_block, end, 1, [&](const Expr& channel) {
      const Expr corner = x({image, channel, int64_t{0}});
      const loop::Buffer plane{code.let("plane", loop::Buffer{corner.operand(0)}.advanced(corner.operand(1)).pointer)};
      for_each_vector(code, 0, count, lanes, [&](const Lanes& vector) {
        store_vector(code, kernel.result({image, channel, first + place}), {{}, place, vector},
                     upper.sample(plane, vector) + lower.sample(plane, vector));
      });
    });
  });
}

void write_sample_planes(KernelWriter& kernel) {
  const Node& node = kernel.stage.root();
  kernel.code.when(
      loop::simplify(node.inputs[0].dim(2) >= 2), [&] { sample_in_pairs(kernel); },
      [&] { write_plain_loops(kernel.code, node.op, kernel.result, kernel.operands(node)); });
}

}  // namespace

const Generator sample_planes_generator{
    "sample_planes", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<SamplePlanes>() != nullptr; },
    write_sample_planes};

}  // namespace ferrule::cpu
