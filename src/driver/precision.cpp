#include "driver/precision.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/near_matches.h"
#include "driver/builtins.h"
#include "importers/importer.h"
#include "os/log.h"

namespace ferrule::driver {
namespace {

void require_measurable(const Options& options) {
  const std::vector<Target> targets = targets_of(options);
  if (has_gpu(targets.front())) {
    throw unsupported_error(R"(precision "auto" chooses among CPU kernels, and the target "{}" is a GPU)",
                            options.target)
        .with_help(R"(ask for "tf32", "float16" or "bf16")");
  }
  if (targets.size() > 1) {
    throw input_error(R"(precision "auto" chooses for one target, and "{}" lists several)", options.target)
        .with_help("compile once for each");
  }
  if (!can_run(targets.front())) {
    throw unsupported_error(R"(precision "auto" measures the model, and this machine cannot run the target "{}")",
                            options.target)
        .with_help("compile on a machine that can");
  }
  if (std::ranges::any_of(options.backends, [](const std::string& backend) { return backend != "native"; })) {
    throw input_error(R"(precision "auto" chooses among Ferrule's own kernels, so it takes no backends)");
  }
}

void check_tuning(const Options& options) {
  if (options.precision != Precision::Auto) {
    if (options.samples.empty() && !options.tolerance) return;
    throw input_error(R"(samples and tolerance are for precision "auto", and precision is "{}")",
                      name_of(options.precision));
  }
  if (options.choice) return;
  if (options.tolerance && !(*options.tolerance > 0 && *options.tolerance < 1)) {
    throw input_error("tolerance must be above 0 and below 1, and is {}", *options.tolerance)
        .with_help("it bounds one minus the cosine similarity to the float32 outputs; 0.01 is usual");
  }
  if (options.samples.size() < 2) {
    throw input_error(R"(precision "auto" needs at least 2 samples, as some are held aside, and has {})",
                      options.samples.size())
        .with_help("give some tens of real inputs: samples=[{...}, ...] in Python, or --samples FILE.npz for each");
  }
  require_measurable(options);
}

}  // namespace

void require_known(std::span<const std::string> kept, const ProgramInfo& info) {
  if (kept.empty()) return;
  std::vector<std::string> known;
  for (const SourceNode& source : info.sources) known.insert(known.end(), {source.name, source.op});
  for (const SupportedOperator& op : supported_operators(registry())) known.push_back(op.name);
  std::ranges::sort(known);
  known.erase(std::unique(known.begin(), known.end()), known.end());
  for (const std::string& name : kept) {
    if (std::ranges::binary_search(known, name)) continue;
    throw input_error("keep_float32: \"{}\" is neither an operator nor a node of the model{}", name,
                      did_you_mean(name, known));
  }
}

void check_precision(const Options& options) {
  check_tuning(options);
  if (options.precision == Precision::Float32 || options.precision == Precision::Auto) return;
  if (!options.has_backends()) warn_of_unused_gpu_precision(options);
  std::vector<std::string> lacking;
  for (const Target& target : targets_of(options)) {
    if (has_gpu(target)) continue;
    if (is_for_gpus_only(options.precision)) {
      throw input_error(R"(precision "{}" is for a GPU, and the target "{}" has none)", name_of(options.precision),
                        target.name)
          .with_help(R"(a CPU takes "float32", "bf16" or "auto")");
    }
    if (!target.has_bf16_dot) lacking.push_back(target.name);
  }
  if (lacking.empty()) return;
  warn(fmt::format("precision is \"bf16\", but the target \"{}\" has no bfloat16 instructions, so it stays in float32",
                   fmt::join(lacking, ",")));
}

void warn_of_unused_gpu_precision(const Options& options) {
  const std::vector<Target> targets = targets_of(options);
  if (options.precision == Precision::Float32 || std::ranges::none_of(targets, has_gpu)) return;
  const bool reaches_tf32 = std::ranges::any_of(targets, has_tf32);
  if (reaches_tf32 && options.precision == Precision::TensorFloat32) return;
  warn(
      fmt::format("precision is \"{}\", but no backend uses it, and generated GPU kernels {}\n"
                  " help: the backend \"cudnn\" takes it for products, convolutions and attention",
                  name_of(options.precision), reaches_tf32 ? "go no lower than TF32" : "stay in float32 before sm_80"));
}

}  // namespace ferrule::driver
