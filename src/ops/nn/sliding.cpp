#include "ops/nn/sliding.h"

#include "loop/simplify.h"
#include "ops/nn/common.h"

namespace ferrule::ops {

std::vector<WindowAxis> Sliding::over(const Shape& space, const Shape& taps) const {
  for (const size_t length : {taps.size(), strides.size(), dilations.size(), before.size(), after.size()}) {
    if (length == space.size()) continue;
    throw model_error("a list of window settings has {} entries for {} spatial axes", length, space.size());
  }
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < space.size(); ++i) {
    if (std::min(strides[i], dilations[i]) < 1 || std::max(strides[i], dilations[i]) > loop::max_size) {
      throw model_error("a window cannot have stride {} and dilation {}: each must be from 1 to {}", strides[i],
                        dilations[i], loop::max_size);
    }
    if (taps[i]->bounds.max < 1 || taps[i]->bounds.min > loop::max_size / dilations[i]) {
      throw model_error("a window cannot have {} taps with dilation {}: it must span from 1 to {}", to_string(taps),
                        dilations[i], loop::max_size);
    }
    axes.push_back({space[i], taps[i], strides[i], dilations[i], loop::simplify(before[i]), loop::simplify(after[i])});
  }
  return axes;
}

void Sliding::pad_to_same(const Shape& space, const Shape& taps, OddPad odd) {
  const std::vector<WindowAxis> axes = over(space, taps);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim from_last_start = (axes[i].input - 1) % axes[i].stride + 1;
    pad_evenly(i, loop::max(axes[i].span() - from_last_start, 0), odd);
  }
}

void Sliding::pad_evenly(size_t axis, const Dim& total, OddPad odd) {
  before[axis] = loop::simplify(loop::floor_div(odd == OddPad::Before ? total + 1 : total, 2));
  after[axis] = loop::simplify(total - before[axis]);
}

Value tap_positions(GraphBuilder& graph, const WindowAxis& axis) {
  const Value starts = iota(graph, axis.output()) * size_value(graph, axis.stride) - size_value(graph, axis.before);
  return unsqueeze(starts, {1}) + iota(graph, axis.taps) * size_value(graph, axis.dilation);
}

}  // namespace ferrule::ops
