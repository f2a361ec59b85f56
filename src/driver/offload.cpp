#include "driver/offload.h"

#include <algorithm>

#include "base/lists.h"
#include "base/near_matches.h"
#include "bridges/layers/operators.h"
#include "bridges/offload.h"
#include "driver/builtins.h"
#include "driver/interface.h"
#include "driver/pipeline.h"
#include "driver/precision.h"
#include "os/fork.h"
#include "plugin_api/backends.h"
#include "precision/layers.h"
#include "runtime/executable.h"
#include "runtime/execution/calling_run.h"

namespace ferrule::driver {
namespace {

using Names = std::vector<std::string>;

/// An artifact that backends were asked about has a function of this name. No code calls it: it returns the `Record`.
const std::string record_name = "offload record";

struct Record {
  std::vector<std::pair<size_t, std::shared_ptr<bridges::Group>>> groups_by_step;
  std::shared_ptr<std::atomic<int64_t>> engine_builds;
};

std::shared_ptr<Record> record_of(const runtime::Artifact& artifact) {
  const auto found = artifact.own_functions.find(record_name);
  return found == artifact.own_functions.end() ? nullptr : found->second.call<std::shared_ptr<Record>>();
}

/// The option `backends` as far as "native", after which nothing is left to take.
Names asked_for(const Options& options) {
  return {options.backends.begin(), std::ranges::find(options.backends, bridges::native_name)};
}

std::vector<bridges::Backend> chosen_backends(const Options& options, const Target& target) {
  const Names names = asked_for(options);
  if (names == Names{"auto"})
    return plugin_api::installed_backends(registry(), has_gpu(target) ? Side::Device : Side::Host);
  std::vector<bridges::Backend> backends;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) throw input_error("backends names \"{}\" twice", name);
    if (name == "auto") continue;
    if (backends.emplace_back(plugin_api::backend_named(registry(), name)).side() == Side::Device && !has_gpu(target)) {
      throw input_error(R"(the backend "{}" works on a GPU, and the target "{}" has none)", name, target.name)
          .with_help("use the target \"cuda\"");
    }
  }
  return backends;
}

/// Compiles a group with the passes that it has not had yet.
auto native_compiler(Options options, std::span<const std::string> later, int threads) {
  if (!options.is_reference()) options.passes = Names(later.begin(), later.end());
  options.backends.clear();
  options.fetch.reset();
  options.shapes.clear();
  return [options = std::move(options), threads](const Program& program,
                                                 const ffi::Function& engine) -> bridges::NativeCode {
    ImportedModel model{.program = program};
    for (const Value input : program.inputs()) model.inputs.push_back({input.name(), input.dtype()});
    // Its stages would overwrite those of the model.
    runtime::Artifact artifact = compile(model, input_ports(model, options), options, threads, {}, Dump::none());
    if (engine) artifact.own_functions[artifact.description.functions.at(0)] = engine;
    const auto code =
        std::make_shared<runtime::Executable>(std::move(artifact), runtime::Settings(threads, options.memory_limit));
    return
        [code](std::vector<ffi::Any> inputs) { return code->run(inputs, {.poll_interrupt = runtime::check_for_stop}); };
  };
}

bool has_lower_precision(const bridges::Offloaded& offloaded) {
  return std::ranges::any_of(offloaded.groups, [](const auto& named) {
    const auto& nodes = named.second->subgraph().program.body().nodes;
    return std::ranges::any_of(nodes, [](const auto& node) { return bridges::lowers_precision(*node); });
  });
}

auto fallback_announcer(const Options& options) {
  return [strict = options.strict, may_compile = options.recompile](const std::string& what_happened) {
    if (!strict && !may_compile) {
      throw unsupported_error("{}", what_happened).with_help("turn the option recompile on to compile it natively");
    }
    bridges::announce_fallback(what_happened, strict);
  };
}

}  // namespace

void require_backends(const Options& options) {
  if (!options.has_backends()) return;
  for (const Target& target : targets_of(options)) chosen_backends(options, target);
  const Names known = plugin_api::backend_names(registry());
  for (const auto& entry : options.backend_options) {
    if (is_listed(known, entry.first)) continue;
    throw input_error("backend_options: there is no backend named \"{}\"{}", entry.first,
                      did_you_mean(entry.first, known));
  }
}

Offloading::Offloading(const Options& options, std::span<const Pass> passes, int threads)
    : options_(options), threads_(threads), engine_builds_(std::make_shared<std::atomic<int64_t>>()) {
  for (const Pass& pass : passes) {
    if (pass.phase == Phase::Primitives) later_passes_.push_back(pass.name);
  }
}

void Offloading::remember_first(const Program& program) {
  if (!input_) input_ = program;
}

const bridges::KeepNative& Offloading::keep_native(const Program& program) {
  return keep_native_ ? *keep_native_ : keep_native_.emplace(program, options_.keep_native);
}

Program Offloading::offload(const Program& program) {
  bridges::OffloadOptions offload{
      .min_subgraph_size = options_.min_subgraph_size, .keep_native = keep_native(program), .strict = options_.strict};
  for (bridges::Backend& backend : chosen_backends(options_, target_named(options_.target))) {
    bridges::Backend::Settings settings{threads_};
    const auto given = options_.backend_options.find(backend.name());
    if (given != options_.backend_options.end()) settings.options = given->second;
    offload.backends.push_back(std::make_shared<bridges::Assignment>(std::move(backend), std::move(settings),
                                                                     native_compiler(options_, later_passes_, threads_),
                                                                     fallback_announcer(options_), engine_builds_));
  }
  if (is_listed(asked_for(options_), "auto")) offload.judge = fastest_wins(options_);
  offload.precision_of = [&](const Origin& origin) {
    const bool is_kept = precision::is_kept(origin, options_.keep_float32, program.info());
    return std::string(name_of(is_kept ? Precision::Float32 : options_.precision));
  };

  offloaded_ = bridges::offload(program, offload);
  if (!has_lower_precision(*offloaded_)) warn_of_unused_gpu_precision(options_);
  const Program input = *std::exchange(input_, std::nullopt);
  const Program rest = std::exchange(offloaded_->program, Program());
  return offloaded_->groups.empty() ? input : rest;
}

void Offloading::complete(runtime::Artifact& artifact) const {
  if (!offloaded_) return;
  runtime::Description& description = artifact.description;
  for (size_t i = 0; i < description.nodes.size(); ++i) {
    description.nodes[i].backend = offloaded_->placements[i].backend;
    description.nodes[i].reason = offloaded_->placements[i].reason;
  }

  const auto record = std::make_shared<Record>(Record{.engine_builds = engine_builds_});
  for (size_t i = 0; i < description.steps.size(); ++i) {
    runtime::Step& step = description.steps[i];
    const auto found = offloaded_->groups.find(step.kind);
    if (found == offloaded_->groups.end()) continue;
    const std::shared_ptr<bridges::Group>& group = found->second;
    artifact.own_functions[step.kind] = ffi::Function::packed([group](ffi::Arguments arguments) {
      group->run(arguments);
      return ffi::Any();
    });
    step.backend = group->assignment().backend.name();
    step.kind = step.backend + " engine";
    record->groups_by_step.emplace_back(i, group);
  }
  artifact.own_functions[record_name] = ffi::Function::typed([record] { return record; });
}

runtime::Description current_description(const runtime::Artifact& artifact) {
  runtime::Description description = artifact.description;
  const std::shared_ptr<Record> record = record_of(artifact);
  if (!record) return description;
  for (const auto& [place, group] : record->groups_by_step) {
    const std::optional<bridges::Group::Fallback> fallback = group->fallback();
    if (!fallback) continue;
    runtime::Step& step = description.steps[place];
    for (const int source : step.nodes) {
      runtime::SourceNode& node = description.nodes[source];
      node.reason += fmt::format("{}{}: {}", node.reason.empty() ? "" : "; ", step.backend, fallback->reason);
      if (fallback->is_for_good) node.backend = bridges::native_name;
    }
    if (!fallback->is_for_good) continue;
    step.backend = bridges::native_name;
    step.kind = "native fallback";
  }
  return description;
}

void EngineBuilds::watch(const runtime::Artifact& artifact) {
  const std::shared_ptr<Record> record = record_of(artifact);
  const ForkSafeLock lock(mutex_);
  if (record) counters_.push_back(record->engine_builds);
}

int64_t EngineBuilds::count() const {
  const ForkSafeLock lock(mutex_);
  int64_t total = 0;
  for (const auto& counter : counters_) total += *counter;
  return total;
}

}  // namespace ferrule::driver
