#include "bridges/workload.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"

namespace ferrule::bridges {
namespace {

/// Typical sizes are guesses, and their products may be absurd.
int64_t capped(double amount) { return static_cast<int64_t>(std::clamp(amount, 0.0, 1e18)); }

double elements_in(Value value) {
  double elements = 1;
  for (const Dim& size : value.shape()) elements *= static_cast<double>(loop::estimate(size));
  return elements;
}

double flops_of(const Node& node) {
  if (node.op.as<ops::Elementwise>() != nullptr) return elements_in(node.output());
  if (node.op.form() != OpForm::Formula) return 0;
  std::vector<Operand> operands;
  for (const Value input : node.inputs) {
    operands.push_back({input.type(), [input](const Index&) { return loop::variable("element", input.dtype()); }});
  }
  Index at;
  for (const Dim& size : node.output().shape()) at.push_back(loop::index_variable("i", size));
  const Formula formula = node.op.lower(at, operands);
  if (!formula.is_reduction()) return 0;
  double terms = elements_in(node.output());
  for (const ReductionAxis& axis : formula.axes) terms *= static_cast<double>(loop::estimate(axis.extent()));
  return terms * (node.inputs.size() > 1 ? 2 : 1);
}

double bytes_moved(const Program& program) {
  double bytes = 0;
  const auto add = [&](Value value) { bytes += elements_in(value) * bytes_of(value.dtype()); };
  std::ranges::for_each(program.inputs(), add);
  std::ranges::for_each(program.outputs(), add);
  for (const auto& node : program.body().nodes) {
    if (node->output().constant()) add(node->output());
  }
  return bytes;
}

}  // namespace

Workload workload_of(const Program& program) {
  // A composite has neither requirements nor a formula of its own.
  const Program primitives = rewrite(program, [](const Node& node) {
    return node.op.form() == OpForm::Composite ? node.op.decompose(node.inputs) : Values{};
  });
  Workload workload{.bytes = capped(bytes_moved(program))};
  const auto add = [](int64_t& total, double flops) { total = capped(static_cast<double>(total) + flops); };
  for (const auto& node : primitives.body().nodes) {
    for (const Requirement& requirement : node->requirements) workload.checks.emplace_back(requirement, node->origin);
    const double flops = flops_of(*node);
    add(workload.flops, flops);
    for (const int source : node->origin) add(workload.flops_by_source[source], flops);
  }
  return workload;
}

}  // namespace ferrule::bridges
