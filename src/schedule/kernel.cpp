#include "schedule/kernel.h"

#include "graph/plain_loops.h"
#include "graph/procedure_writer.h"
#include "loop/simplify.h"
#include "schedule/cpu/generators.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/support.h"
#include "schedule/kernel_writer.h"
#include "schedule/simple_sizes.h"
#include "schedule/stop_checks.h"

namespace ferrule {
namespace {

using loop::Expr;

void write_plain(KernelWriter& kernel) {
  kernel.code.grid(kernel.result.shape, [&](const Index& at) {
    const Expr value = write_plain_loops(kernel.code, kernel.formula(kernel.group.root(), at));
    kernel.code.store(kernel.result.buffer(), kernel.result.offset(at), loop::cast(kernel.result.dtype, value));
  });
}

/// Returns the kind of kernel that it chose.
std::string write(KernelWriter& kernel) {
  const Group& group = kernel.group;
  const Node& root = group.root();
  if (group.kind == GroupKind::Procedure) {
    ProcedureWriter writer(kernel.code);
    root.op.emit(writer, kernel.result, kernel.operands(root));
    return std::string(root.op.name());
  }
  if (!kernel.options.optimise) {
    write_plain(kernel);
    return std::string(root.op.name());
  }
  for (const cpu::Generator& generator : cpu::generators()) {
    const cpu::Generator::Write planned = generator.plan(kernel);
    if (!planned) continue;
    planned(kernel);
    return std::string(generator.name);
  }
  throw internal_error("no generator accepts {}", root.op.name());
}

Kernel generate_for(Side side, const Group& group, const Target& target, const ScheduleOptions& options) {
  KernelWriter writer(group, target, options);
  Kernel kernel = writer.finish(side == Side::Device ? cuda::write(writer) : write(writer));
  if (side == Side::Device && cuda::obstacle_in(kernel.function))
    return generate_for(Side::Host, group, target, options);
  if (side == Side::Device && group.kind != GroupKind::Procedure) cuda::prefetch_weights(kernel);
  if (side == Side::Host && !has_parallel_loop(kernel.function.body)) add_stop_checks(kernel.function);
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
  if (group.anchor == nullptr) return loop::estimate(product(kernel.result.shape)) * std::ssize(group.nodes);
  return flops_of(*group.anchor) + (group.scores != nullptr ? flops_of(*group.scores) : 0);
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
