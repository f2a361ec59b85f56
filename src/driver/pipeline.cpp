#include "driver/pipeline.h"

#include <algorithm>
#include <future>

#include "base/near_matches.h"
#include "codegen/codegen.h"
#include "driver/builtins.h"
#include "driver/interface.h"
#include "driver/machine_code.h"
#include "driver/offload.h"
#include "driver/plugins/plugins.h"
#include "driver/precision.h"
#include "os/pages.h"
#include "runtime/executable.h"
#include "schedule/schedule.h"

namespace ferrule::driver {
namespace {

bool is_plain(const Options& options) { return options.passes && options.passes->empty(); }

std::vector<std::string> passes_for_compiling(Options options) {
  const bool is_users_list = options.passes && !is_plain(options);
  if (is_plain(options)) options.passes = passes::plain_pipeline();
  std::vector<std::string> names = chosen_passes(options);
  // Whatever the user chose, the schedule must be given primitives.
  if (is_users_list || !is_listed(names, "decompose")) names.emplace_back("decompose");
  return names;
}

ScheduleOptions schedule_options(const Options& options) {
  return {.optimise = !is_plain(options),
          .fuse = !is_plain(options) && !is_listed(options.disable_passes, fusion_name),
          .winograd = !is_listed(options.disable_passes, winograd_name)};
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
  for (const SourceNode& source : program.info().sources) description.nodes.push_back({source.name, source.op});
  for (const EntryStep& step : loops.steps)
    description.steps.push_back({step.kind, step.origin, step.flops, step.bytes});
  return description;
}

/// An artifact that lacks its weights, and the table that they come from.
std::pair<runtime::Artifact, WeightTable> compile_code(const ImportedModel& model, std::span<const runtime::Port> ports,
                                                       const Options& options, int threads,
                                                       const ScheduleObserver& observe, Dump& dump) {
  // The passes and the schedule use one thread, so another loads LLVM meanwhile. A failure shows when it is needed.
  const std::future<void> loading = threads > 1 ? std::async(codegen::load) : std::future<void>();
  const Target target = target_named(options.target);
  Offloading offloading(options, threads);
  ScheduleOptions scheduling = schedule_options(options);
  const Program program = lower_precision(offloading.apply_passes(*model.program, passes_for_compiling(options), dump),
                                          options, target, scheduling, dump);
  scheduling.allows_bfloat16 = [&](const Node& node) { return may_lose_precision(node, program.info(), options); };
  Schedule loops = schedule(program, target, scheduling);
  if (observe) observe(program, loops);
  runtime::Artifact artifact = generate_code(std::move(loops.module), target, threads, dump);
  artifact.description = describe(model, ports, program, loops);
  offloading.complete(artifact);
  return {std::move(artifact), std::move(loops.weights)};
}

}  // namespace

std::vector<std::string> chosen_passes(const Options& options) {
  std::vector<std::string> disabled = options.disable_passes;
  std::erase(disabled, fusion_name);
  std::erase(disabled, winograd_name);
  return passes::without(registry(), options.passes.value_or(default_pipeline(registry())), disabled);
}

Program apply_passes(Program program, std::span<const std::string> names, const Options& options, Dump& dump,
                     const passes::Instruments& instruments) {
  const auto observe = [&](std::string_view pass, const Program& result, double seconds) {
    dump.write(pass, result);
    if (instruments.observe) instruments.observe(pass, result, seconds);
  };
  if (dump.is_empty()) dump.write("imported", program);  // Backends split the passes into several calls.
  return passes::apply(registry(), std::move(program), options.fetch.value_or(std::vector<std::string>()),
                       target_named(options.target), names, {instruments.verify, observe});
}

runtime::Artifact compile(const ImportedModel& model, std::span<const runtime::Port> ports, const Options& options,
                          int threads, const ScheduleObserver& observe, Dump dump) {
  auto [artifact, weights] = compile_code(model, ports, options, threads, observe, dump);
  // The compiler's memory goes before the weights come, so that the peak is not their sum.
  trim_heap();
  artifact.weights = std::move(weights).pack(threads);
  return std::move(artifact);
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
