// GridSample with channels first, in vectors along the points. A task works out the taps of a block of points once, and
// then takes them through several planes. No thread reads what another wrote.

#include "ops/nn/sample_planes.h"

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
// Finding the taps takes about as long as sampling two planes.
constexpr int64_t planes_in_block = 32;
constexpr int64_t cycles_for_each_sample = 4;

/// The planes in memory, so that a pixel's address is one addition to that of its plane.
Operand stored_planes(KernelWriter& kernel, Value x) {
  if (!kernel.computes(x) && !x.constant()) return kernel.operand(x);
  const Stored copy = materialise(kernel, kernel.operand(x));
  return {copy, copy};
}

/// Works out the taps of `count` points, and returns how to load those at `place` among them.
SamplePlanes::Taps store_taps(loop::Builder& code, const SamplePlanes::Taps& taps, const Expr& place, const Expr& count,
                              int lanes) {
  SamplePlanes::Taps stored;
  for (SamplePlanes::Tap& tap : stored) {
    tap = {code.stack_buffer("pixels", DType::I64, points_in_block)[place],
           code.stack_buffer("weights", DType::F32, points_in_block)[place]};
  }
  for_each_vector(code, 0, count, lanes, [&](const Lanes& points) {
    const Binding binding{{}, place, points};
    for (size_t i = 0; i < taps.size(); ++i) {
      store_vector(code, stored[i].pixel, binding, vectorise(taps[i].pixel, binding));
      store_vector(code, stored[i].weight, binding, vectorise(taps[i].weight, binding));
    }
  });
  return stored;
}

void write_sample_planes(KernelWriter& kernel) {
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
    const SamplePlanes::Taps taps =
        store_taps(code, node.op.as<SamplePlanes>()->taps_at(grid, image, first + place), place, count, lanes);

    const Expr end = loop::min((task[1] + 1) * planes_in_block, channels);
    code.range("channel", task[1] * planes_in_block, end, 1, [&](const Expr& channel) {
      const Expr corner = x({image, channel, int64_t{0}});
      const loop::Buffer plane{code.let("plane", loop::Buffer{corner.operand(0)}.advanced(corner.operand(1)).pointer)};
      const Expr value = SamplePlanes::interpolate(taps, [&](const Expr& pixel) { return plane[pixel]; });
      for_each_vector(code, 0, count, lanes, [&](const Lanes& vector) {
        const Binding binding{{}, place, vector};
        store_vector(code, kernel.result({image, channel, first + place}), binding, vectorise(value, binding));
      });
    });
  });
}

}  // namespace

const Generator sample_planes_generator{
    "sample_planes", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<SamplePlanes>() != nullptr; },
    write_sample_planes};

}  // namespace ferrule::cpu
