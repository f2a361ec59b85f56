#include "schedule/kernel/kernel_writer.h"

#include <algorithm>
#include <set>

#include "ops/reduction.h"

namespace ferrule {

void hold_row_values(KernelWriter& kernel, const Stage& stage, const Index& row,
                     FunctionRef<loop::Expr(const Node&)> reduce) {
  Index start = row;
  start.emplace_back(int64_t{0});
  std::set<int> held;
  const auto is_per_row = [&](const Node& node) {
    const auto input = std::ranges::find_if(node.inputs, [&](Value value) { return held.contains(value.id()); });
    return input != node.inputs.end() && same(input->shape(), node.output().shape());
  };
  for (const Node* node : stage.nodes) {
    const bool is_reduce = node->op.as<ops::Reduce>() != nullptr;
    if (!is_reduce && !is_per_row(*node)) continue;
    const Value value = node->output();
    const loop::Expr number = kernel.code.let("row_value", is_reduce ? reduce(*node) : kernel.operand(value)(start));
    kernel.define(value, [number](const Index&) { return number; });
    held.insert(value.id());
  }
}

}  // namespace ferrule
