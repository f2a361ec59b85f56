#include "schedule/kernel/kernel.h"

#include "graph/plain_loops.h"
#include "loop/simplify.h"
#include "ops/nn/fused_recurrent.h"
#include "ops/nn/packed_attention.h"
#include "schedule/cpu/generators.h"
#include "schedule/cuda/generators.h"
#include "schedule/kernel/kernel_writer.h"
#include "schedule/kernel/simple_sizes.h"

namespace ferrule {
namespace {

/// Returns the kind of kernel that it chose.
std::string write(KernelWriter& kernel) {
  const Node& root = kernel.stage.root();
  const bool is_procedure = kernel.stage.kind == StageKind::Procedure;
  if (kernel.options.optimise) {
    for (const cpu::Generator& generator : is_procedure ? cpu::procedure_generators() : cpu::generators()) {
      const cpu::Generator::Write planned = generator.plan(kernel);
      if (!planned) continue;
      planned(kernel);
      return std::string(generator.name);
    }
    if (!is_procedure) throw internal_error("no generator accepts {}", root.op.name());
  }
  write_plain_loops(kernel.code, root.op, kernel.result, kernel.operands(root));
  return std::string(root.op.name());
}

Kernel generate_for(Side side, const Group& group, const Target& target, const ScheduleOptions& options) {
  KernelWriter writer(group, target, options);
  Kernel kernel = writer.finish(side == Side::Device ? cuda::write(writer) : write(writer));
  if (side == Side::Device && cuda::obstacle_in(kernel.function))
    return generate_for(Side::Host, group, target, options);
  if (side == Side::Device && group.kind() != StageKind::Procedure) cuda::prefetch_weights(kernel);
  if (side == Side::Host && (writer.has_long_tasks || !has_parallel_loop(kernel.function.body)))
    add_stop_checks(kernel.function);
  kernel.side = side;
  return kernel;
}

/// The arithmetic that the model asks for, whatever the kernel makes of it: a multiply-add counts as two.
int64_t count_flops(KernelWriter kernel) {
  const Group& group = kernel.group;
  const auto flops_of = [&](const Node& node) {
    int64_t terms = loop::estimate(product(node.output().shape()));
    for (const ReductionAxis& axis : kernel.formula(node, index_variables(node.output().shape())).axes) {
      terms *= loop::estimate(axis.extent());
    }
    return terms * (node.inputs.size() > 1 ? 2 : 1);
  };
  if (const Node& root = group.root(); is_any<ops::FusedAttention, ops::PackedAttention>(root)) {
    const Value values = root.inputs[2];
    const Dim& keys = is_any<ops::PackedAttention>(root) ? root.inputs[3].dim(1) : values.dim(2);
    const Dim rows = product(std::span(root.inputs[0].shape()).first(3));
    return 2 * loop::estimate(rows * keys * (root.inputs[0].dim(3) + values.dim(3)));
  }
  if (const auto* layer = group.root().op.as<ops::FusedRecurrent>()) {
    const Value gates = group.root().inputs.back();
    return 2 * std::ssize(layer->reversed) * loop::estimate(product(gates.shape()) * kernel.result.dim(-1));
  }
  if (kernel.stage.anchor == nullptr) return loop::estimate(product(kernel.result.shape)) * std::ssize(group.nodes);
  int64_t flops = 0;
  for (const Stage& stage : group.stages) flops += stage.anchor != nullptr ? flops_of(*stage.anchor) : 0;
  return flops;
}

}  // namespace

Kernel generate_kernel(const Group& group, Side side, const Target& target, const ScheduleOptions& options) {
  const SimpleSizes simple(group);
  const Group& written = options.optimise ? simple.group() : group;
  Kernel kernel = generate_for(side, written, target, options);
  kernel.step.flops = count_flops({written, target, options});
  for (Value& input : kernel.inputs) input = simple.original_of(input);
  for (Dim& size : kernel.sizes) size = simple.original_of(size);
  for (TensorType& temporary : kernel.temporaries) {
    for (Dim& size : temporary.shape) size = simple.original_of(size);
  }
  return kernel;
}

}  // namespace ferrule
