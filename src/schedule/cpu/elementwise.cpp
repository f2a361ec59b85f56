#include "schedule/cpu/elementwise.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/loop_nest.h"

namespace ferrule::cpu {
namespace {

void write_elementwise(KernelWriter& kernel) {
  const Node& root = kernel.stage.root();
  if (const auto* pad = root.op.as<ops::Pad>()) {
    const std::vector<Operand> operands = kernel.operands(root);
    return fill_padded(kernel, kernel.result, operands[0], pad->before, pad->after, operands[1]);
  }
  fill(kernel, kernel.result, kernel.operand(root.output()));
}

void write_concat(KernelWriter& kernel) {
  const int64_t axis = kernel.stage.root().op.as<ops::Concat>()->axis;
  Index corner(kernel.result.rank(), int64_t{0});
  const std::vector<Operand> parts = kernel.operands(kernel.stage.root());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (std::ranges::count(kernel.group.parts_in_place, i) == 0) fill(kernel, kernel.result, parts[i], corner);
    corner[axis] = loop::simplify(corner[axis] + parts[i].shape[axis]);
  }
}

}  // namespace

void fill(KernelWriter& kernel, const Stored& destination, const Operand& source, const Index& corner) {
  const LoopNest nest(destination, source, corner);
  const auto by_rows = [&] {
    spread_vectors(kernel, nest, [&](const Binding& binding) {
      store_vector(kernel.code, nest.place, binding, vectorise(nest.value, binding));
    });
  };
  if (!write_interleaved(kernel, nest) && !write_as_transpose(kernel, nest, by_rows)) by_rows();
}

void fill_padded(KernelWriter& kernel, const Stored& destination, const Operand& source, const Shape& before,
                 const Shape& after, const Operand& padding) {
  const auto may_cut = [](const Dim& amount) { return amount->bounds.min < 0; };
  if (std::ranges::any_of(before, may_cut) || std::ranges::any_of(after, may_cut)) {
    const auto element = [&](const Index& at) { return ops::Pad{before, after}.lower(at, source, padding).term; };
    return fill(kernel, destination, {destination, element});
  }
  // The interior and each slab of the border have loops of their own, so that no element needs a test.
  fill(kernel, destination, source, before);
  Operand slab{destination, [&](const Index&) { return padding({}); }};
  Index corner(source.rank(), int64_t{0});
  for (int64_t axis = 0; axis < source.rank(); ++axis) {
    for (const auto& [start, size] :
         {std::pair{Dim(0), before[axis]}, {before[axis] + source.shape[axis], after[axis]}}) {
      corner[axis] = start;
      slab.shape[axis] = size;
      if (!size.is(0)) fill(kernel, destination, slab, corner);
    }
    corner[axis] = before[axis];
    slab.shape[axis] = source.shape[axis];
  }
}

Stored materialise(KernelWriter& kernel, const Operand& source) {
  const Stored copy = kernel.temporary(source);
  fill(kernel, copy, source);
  return copy;
}

const Generator concat_generator{
    "concat", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<ops::Concat>() != nullptr; },
    write_concat};

const Generator elementwise_generator{
    "elementwise", [](const KernelWriter& kernel) { return kernel.stage.kind == StageKind::Elementwise; },
    write_elementwise};

}  // namespace ferrule::cpu
