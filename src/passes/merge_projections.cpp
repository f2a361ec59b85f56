#include "ops/matmul.h"
#include "ops/projections.h"
#include "passes/passes.h"

namespace ferrule::passes {

Program merge_projections(const Program& program, const Target& target) {
  if (!has_gpu(target)) return program;
  return ops::merge_projections(program, [](const Node& node) {
    const auto* matmul = node.op.as<ops::MatMul>();
    return matmul == nullptr ? std::nullopt : std::optional(ops::Contraction{matmul->equation, node.op});
  });
}

}  // namespace ferrule::passes
