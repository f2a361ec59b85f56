#include "driver/precision.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/near_matches.h"
#include "driver/compiler.h"
#include "driver/tuning/layers.h"
#include "graph/text/text.h"
#include "importers/onnx/import.h"
#include "os/log.h"
#include "passes/bfloat16.h"
#include "schedule/cpu/winograd_plan.h"

namespace ferrule::driver {
namespace {

constexpr std::string_view full_precision = "float32";
constexpr std::string_view bfloat16 = "bf16";

bool is_for_gpus_only(std::string_view precision) { return precision == "tf32" || precision == "float16"; }

bool names_any(std::span<const std::string> kept, const Origin& origin, const ProgramInfo& info) {
  return std::ranges::any_of(origin, [&](int position) {
    const SourceNode& source = info.sources[position];
    return std::ranges::count(kept, source.name) > 0 || std::ranges::count(kept, source.op) > 0;
  });
}

Program in_bfloat16(const Program& program, const Options& options, const Target& target,
                    const ScheduleOptions& schedule) {
  require_known(options.keep_float32, program.info());
  if (has_gpu(target) || !target.has_bf16_dot || !schedule.optimise) return program;

  passes::Products products = passes::bfloat16_candidates(program);
  std::erase_if(products, [&](const Node* product) {
    return is_kept(*product, options.keep_float32, program.info()) ||
           (schedule.winograd && cpu::winograd_beats_bfloat16(*product, target));
  });
  return passes::multiply_in_bfloat16(program, products);
}

}  // namespace

void require_known(std::span<const std::string> kept, const ProgramInfo& info) {
  if (kept.empty()) return;
  std::vector<std::string> known;
  for (const SourceNode& source : info.sources) known.insert(known.end(), {source.name, source.op});
  for (const onnx::SupportedOperator& op : onnx::supported_operators()) known.push_back(op.name);
  std::ranges::sort(known);
  known.erase(std::unique(known.begin(), known.end()), known.end());
  for (const std::string& name : kept) {
    if (std::ranges::binary_search(known, name)) continue;
    throw input_error("keep_float32: \"{}\" is neither an operator nor a node of the model{}", name,
                      did_you_mean(name, known));
  }
}

bool is_kept(const Node& node, std::span<const std::string> kept, const ProgramInfo& info) {
  return names_any(kept, node.origin, info);
}

bool may_lose_precision(const Node& node, const ProgramInfo& info, const Options& options) {
  return options.precision != full_precision && !is_kept(node, options.keep_float32, info);
}

void check_precision(const Options& options) {
  if (options.precision == full_precision || options.precision == automatic_precision) return;
  if (options.precision != bfloat16 && !is_for_gpus_only(options.precision)) {
    throw input_error(R"(precision must be "{}", "{}" or "{}", and is "{}")", full_precision, bfloat16,
                      automatic_precision, options.precision)
        .with_help(R"(a GPU target also takes "tf32" and "float16")");
  }
  if (options.backends.empty() || options.backends.front() == "native") warn_of_unused_gpu_precision(options);
  std::vector<std::string> lacking;
  for (const Target& target : targets_of(options)) {
    if (has_gpu(target)) continue;
    if (is_for_gpus_only(options.precision)) {
      throw input_error(R"(precision "{}" is for a GPU, and the target "{}" has none)", options.precision, target.name)
          .with_help(R"(a CPU takes "float32", "bf16" or "auto")");
    }
    if (!target.has_bf16_dot) lacking.push_back(target.name);
  }
  if (lacking.empty()) return;
  warn(fmt::format("precision is \"bf16\", but the target \"{}\" has no bfloat16 instructions, so it stays in float32",
                   fmt::join(lacking, ",")));
}

std::string precision_on_gpu(const Origin& origin, const ProgramInfo& info, const Options& options) {
  return names_any(options.keep_float32, origin, info) ? std::string(full_precision) : options.precision;
}

void warn_of_unused_gpu_precision(const Options& options) {
  if (options.precision == full_precision || std::ranges::none_of(targets_of(options), has_gpu)) return;
  warn(
      fmt::format("precision is \"{}\", but no backend uses it, and generated GPU kernels stay in float32\n"
                  " help: the backend \"cudnn\" takes it for products, convolutions and attention",
                  options.precision));
}

Program lower_precision(const Program& program, const Options& options, const Target& target,
                        const ScheduleOptions& schedule, Dump& dump) {
  if (options.precision == full_precision) return program;
  Program lowered = options.choice ? apply_choices(program, options.choice->layers, target)
                                   : in_bfloat16(program, options, target, schedule);
  if (dump) dump.write("precision", "py", to_text(lowered, {.elide_constants = true}));
  return lowered;
}

}  // namespace ferrule::driver
