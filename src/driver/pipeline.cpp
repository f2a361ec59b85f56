#include "driver/pipeline.h"

#include <algorithm>
#include <future>
#include <tuple>

#include "base/lists.h"
#include "codegen/codegen.h"
#include "driver/interface.h"
#include "driver/offload.h"
#include "loop/gpu.h"
#include "loop/printer.h"
#include "loop/walk.h"
#include "os/pages.h"
#include "passes/passes.h"
#include "runtime/executable.h"
#include "schedule/schedule.h"

namespace ferrule::driver {
namespace {

ScheduleOptions schedule_options(const Options& options, int threads) {
  return {.optimise = !options.is_reference(),
          .fuse = !options.is_reference() && !is_listed(options.disable_passes, fusion_name),
          .winograd = !is_listed(options.disable_passes, winograd_name),
          .pair_products = !is_listed(options.disable_passes, pair_products_name),
          .split_tf32 = !is_listed(options.disable_passes, split_tf32_name),
          .threads = threads};
}

runtime::Description describe(const ImportedModel& model, std::span<const runtime::Port> ports, const Program& program,
                              const Schedule& loops) {
  runtime::Description description{.inputs = {ports.begin(), ports.end()},
                                   .guards = guards_of(model, ports),
                                   .outputs = output_ports(program, model.outputs),
                                   .functions = loops.functions,
                                   .planned_bytes = loops.planned_bytes,
                                   .device_weights = loops.weights.device_positions()};
  for (const Value input : program.inputs()) description.arguments.push_back(find_input(ports, input.name()));
  for (const auto& [argument, output, axis] : loops.states) {
    description.updates.push_back({description.arguments[argument], output, axis});
  }
  for (size_t place = 0; place < loops.weights.weights().size(); ++place) {
    const std::optional<PanelShape>& panels = loops.weights.weights()[place].panels;
    if (panels) description.panels.push_back({place, *panels, panels->width});
  }
  for (const SourceNode& source : program.info().sources) description.nodes.push_back({source.name, source.op});
  for (const EntryStep& step : loops.steps)
    description.steps.push_back({step.kind, step.origin, step.flops, step.bytes});
  return description;
}

/// PTX must be ASCII even in its comments, and the message of a check may not be.
std::string as_comments(std::string_view lines) {
  std::string text;
  for (const char c : lines) {
    if (text.empty() || text.back() == '\n') text += "//| ";
    text += static_cast<unsigned char>(c) < 0x80 ? c : '?';
  }
  return text;
}

std::vector<runtime::DeviceKernel> compile_launches(loop::Module& module, const Target& target, int threads) {
  const std::vector<loop::Function> functions = loop::outline_launches(module);
  const std::vector<std::string> ptx = codegen::compile_for_gpu(functions, target, {.threads = threads});
  std::vector<runtime::DeviceKernel> kernels;
  for (size_t i = 0; i < functions.size(); ++i) {
    kernels.push_back({functions[i].name, as_comments(loop::to_string(functions[i])) + ptx[i]});
  }
  return kernels;
}

size_t services_used_by(const loop::Module& module) {
  size_t count = 0;
  for (const loop::Function& function : module.functions) {
    loop::for_each_statement(function.body, [&](const loop::Stmt& statement) {
      const auto* call = std::get_if<loop::CallService>(&statement);
      if (call == nullptr) return;
      count = std::max<size_t>(count,
                               std::ranges::find(abi::service_names, call->service) - abi::service_names.begin() + 1);
    });
  }
  return count;
}

/// Adds the host's code, and the GPU's kernels if there are any.
void generate_code(runtime::Artifact& artifact, loop::Module module, int threads, Dump& dump) {
  const Target& target = artifact.target;
  if (dump) {
    std::string text;
    for (const loop::Function& function : module.functions) text += loop::to_string(function) + "\n";
    dump.write("loops", "py", text);
  }
  if (has_gpu(target)) artifact.device_kernels = compile_launches(module, target, threads);
  artifact.services = services_used_by(module);
  artifact.code = codegen::compile(module, target, {.threads = threads});
  if (dump) {
    dump.write("code", "s",
               codegen::compile(module, target, {.output = codegen::Output::Assembly, .threads = threads}));
    for (const runtime::DeviceKernel& kernel : artifact.device_kernels) dump.write(kernel.name, "ptx", kernel.ptx);
  }
}

/// An artifact that lacks its code and weights, and the schedule that they come from. The program is gone by then.
std::pair<runtime::Artifact, Schedule> plan_artifact(const ImportedModel& model, std::span<const runtime::Port> ports,
                                                     const Options& options, int threads,
                                                     const ScheduleObserver& observe, Dump& dump) {
  // The passes use one thread, so another loads LLVM meanwhile. A failure shows when it is needed.
  const std::future<void> loading = threads > 1 ? std::async(codegen::load) : std::future<void>();
  const Target target = target_named(options.target);
  const std::vector<Pass> passes = plan_passes(options);
  Offloading offloading(options, passes, threads);
  passes::PaddingOutcome padding{.reason = "the pass \"skip-padding\" did not run"};
  const Program program = run_passes(*model.program, passes, {options, target, &offloading, &padding}, dump);
  Schedule loops = schedule(program, target, schedule_options(options, threads));
  if (observe) observe(program, loops);
  runtime::Artifact artifact{.description = describe(model, ports, program, loops), .target = target};
  artifact.description.skips_padding = padding.is_skipped;
  artifact.description.why_padding_is_computed = padding.reason;
  offloading.complete(artifact);
  return {std::move(artifact), std::move(loops)};
}

}  // namespace

runtime::Artifact compile(const ImportedModel& model, std::span<const runtime::Port> ports, const Options& options,
                          int threads, const ScheduleObserver& observe, Dump dump) {
  runtime::Artifact artifact;
  Schedule loops;
  std::tie(artifact, loops) = plan_artifact(model, ports, options, threads, observe, dump);
  artifact.weights = std::move(loops.weights).pack(threads, [&] {
    generate_code(artifact, std::move(loops.module), threads, dump);
    // The compiler's memory goes before the last weights come, so that the peak is not their sum.
    trim_heap();
  });
  return artifact;
}

std::vector<Tensor> evaluate(const Program& program) {
  const Target host = target_named("host");
  Schedule loops = schedule(program, host);
  runtime::Artifact artifact{codegen::compile(loops.module, host), describe({.program = program}, {}, program, loops),
                             std::move(loops.weights).pack(1)};
  std::vector<Tensor> outputs;
  for (const ffi::Any& output : runtime::Executable(std::move(artifact), 1).run({})) outputs.push_back(output.tensor());
  return outputs;
}

}  // namespace ferrule::driver
