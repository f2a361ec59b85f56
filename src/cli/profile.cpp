#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/lists.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/roofline.h"
#include "cli/timing.h"
#include "os/log.h"

namespace ferrule::cli {
namespace {

struct ProfileFlags {
  ModelFlags model;
  InputFlags inputs;
  TimingFlags timing;
  std::optional<std::string> trace;
};

/// The work done in one run, and its median time.
struct Cost {
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;

  void operator+=(const Cost& other) {
    calls += other.calls;
    seconds += other.seconds;
    flops += other.flops;
    bytes += other.bytes;
  }
  double billions_per_second(double amount) const { return seconds > 0 ? amount / seconds * 1e-9 : 0; }
};

struct Kernel {
  std::string kind;
  std::vector<runtime::SourceNode> nodes;
  Cost cost;
};

/// The most that the CPU can do, in billions a second.
struct Limits {
  double flops = 0;
  double bytes = 0;
};

struct Measurement {
  std::vector<Kernel> kernels;
  Cost total;
  int threads = 1;
  std::optional<Limits> limits;  ///< Those of a GPU are not measured.

  double arithmetic_share(const Cost& cost) const { return cost.billions_per_second(cost.flops) / limits->flops; }
  double memory_share(const Cost& cost) const { return cost.billions_per_second(cost.bytes) / limits->bytes; }
};

/// A step's work is counted at the typical sizes, so the code that is measured must have these inputs as typical.
runtime::Variant variant_to_measure(const driver::Model& model, ModelFlags flags, std::span<ffi::Any> inputs) {
  runtime::conform_inputs(model.inputs(), inputs);
  if (!make_typical(flags.options, model.inputs(), inputs)) return model.variant_for(inputs);
  if (!model.is_precompiled()) return flags.load().variant_for(inputs);
  warn("a .frl file counts operations and bytes at its typical sizes, so for these inputs only the times are right");
  return model.variant_for(inputs);
}

/// The kernels that `profile` called, given the seconds that each step took in each run.
std::vector<Kernel> kernels_of(const runtime::Description& description, const runtime::Profile& profile,
                               std::span<const std::vector<double>> seconds) {
  std::vector<int64_t> counts(description.steps.size());
  for (const runtime::StepCall& call : profile) ++counts[call.step];
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < description.steps.size(); ++i) {
    const runtime::Step& step = description.steps[i];
    const int64_t calls = counts[i];
    if (step.kind.empty() || calls == 0) continue;
    kernels.push_back(
        {step.kind, {}, {calls, quantile(seconds[i], 0.5), 1.0 * calls * step.flops, 1.0 * calls * step.bytes}});
    for (const int place : step.nodes) kernels.back().nodes.push_back(description.nodes[place]);
  }
  return kernels;
}

/// Writes one run in Chrome's trace event format, which Perfetto and chrome://tracing show.
void write_trace(const std::string& path, const runtime::Description& description, const runtime::Profile& profile) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  Json events = Json::array();
  for (const runtime::StepCall& call : profile) {
    const runtime::Step& step = description.steps[call.step];
    if (step.kind.empty()) continue;
    std::vector<std::string> names;
    for (const int place : step.nodes) names.push_back(description.nodes[place].name);
    events.push_back({{"name", names.empty() || names.front().empty() ? step.kind : names.front()},
                      {"cat", step.kind},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", Microseconds(call.start - profile.front().start).count()},
                      {"dur", Microseconds(call.end - call.start).count()},
                      {"args", {{"nodes", names}, {"flops", step.flops}, {"bytes", step.bytes}}}});
  }
  write_file(path, json_text({{"traceEvents", events}}) + "\n");
}

Measurement measure(const ProfileFlags& flags) {
  const GivenInputs given = flags.inputs.read(flags.model);
  const driver::Model model = flags.model.load();
  if (flags.trace) flags.model.refuse_overwriting(*flags.trace);
  std::vector<ffi::Any> inputs = arrange_inputs(model.inputs(), given, flags.model.options);
  const runtime::Variant variant = variant_to_measure(model, flags.model, inputs);
  const runtime::Description& description = variant->description();

  runtime::Profile profile;
  // The first run finds out how much memory is needed, and the second touches it.
  for (int i = 0; i < 2; ++i) variant->run(inputs, {.profile = &profile});
  std::vector<std::vector<double>> seconds(description.steps.size());
  flags.timing.repeat([&] {
    variant->run(inputs, {.profile = &profile});
    for (std::vector<double>& times : seconds) times.push_back(0);
    for (const runtime::StepCall& call : profile) seconds[call.step].back() += call.seconds();
  });
  if (flags.trace) write_trace(*flags.trace, description, profile);

  const Target target = target_named(variant->artifact().target.name);
  Measurement measurement{.kernels = kernels_of(description, profile, seconds), .threads = model.threads()};
  if (!has_gpu(target)) {
    measurement.limits = {measure_arithmetic_limit(target, model.threads()) * 1e-9,
                          measure_memory_limit(target, model.threads()) * 1e-9};
  }
  for (const Kernel& kernel : measurement.kernels) measurement.total += kernel.cost;
  return measurement;
}

void print_profile_as_json(const Measurement& measurement) {
  const std::optional<Limits>& limits = measurement.limits;
  Json rows = Json::array();
  for (const auto& [kind, nodes, cost] : measurement.kernels) {
    Json sources = Json::array();
    for (const runtime::SourceNode& node : nodes) sources.push_back({{"name", node.name}, {"op", node.op}});
    rows.push_back({{"kind", kind},
                    {"nodes", sources},
                    {"calls", cost.calls},
                    {"ms", cost.seconds * 1e3},
                    {"flops", cost.flops},
                    {"bytes", cost.bytes},
                    {"gflops_per_second", cost.billions_per_second(cost.flops)},
                    {"gigabytes_per_second", cost.billions_per_second(cost.bytes)},
                    {"share_of_arithmetic_limit", limits ? Json(measurement.arithmetic_share(cost)) : Json()},
                    {"share_of_memory_limit", limits ? Json(measurement.memory_share(cost)) : Json()}});
  }
  print_json({{"ms", measurement.total.seconds * 1e3},
              {"threads", measurement.threads},
              {"limits",
               limits ? Json{{"gflops_per_second", limits->flops}, {"gigabytes_per_second", limits->bytes}} : Json()},
              {"kernels", rows}});
}

/// `"stem/conv" (Conv Relu)`
std::string nodes_text(std::span<const runtime::SourceNode> nodes) {
  constexpr size_t most_shown = 8;
  if (nodes.empty()) return "";
  std::vector<std::string_view> ops;
  for (const runtime::SourceNode& node : nodes) ops.emplace_back(node.op);
  if (ops.size() > most_shown) {
    ops.resize(most_shown);
    ops.back() = "...";
  }
  // Escaped, since a name may hold line breaks or a terminal's control codes.
  return fmt::format("{:?} ({})", nodes.front().name, printable(fmt::to_string(fmt::join(ops, " "))));
}

void print_as_table(const Measurement& measurement) {
  const std::vector<Kernel>& kernels = measurement.kernels;
  const Cost& total = measurement.total;
  std::map<std::string, Cost> kinds;
  for (const auto& [kind, nodes, cost] : kernels) kinds[kind] += cost;
  size_t width = 5;
  for (const auto& [kind, cost] : kinds) width = std::max(width, kind.size());
  const auto print_row = [&](std::string_view kind, const Cost& cost, const std::string& note) {
    const auto share = [&](auto of) {
      return measurement.limits ? fmt::format("{:.0f}%", 100 * (measurement.*of)(cost)) : "-";
    };
    fmt::print("{:{}} {:9.3f} {:5.1f}% {:8.1f} {:>5} {:7.1f} {:>5}  {}\n", printable(kind), width, cost.seconds * 1e3,
               total.seconds > 0 ? 100 * cost.seconds / total.seconds : 0, cost.billions_per_second(cost.flops),
               share(&Measurement::arithmetic_share), cost.billions_per_second(cost.bytes),
               share(&Measurement::memory_share), note);
  };
  fmt::print("{:{}} {:>9} {:>6} {:>8} limit {:>7} limit  nodes\n", "kind", width, "ms", "time", "GFLOP/s", "GB/s");
  for (const auto& [kind, nodes, cost] : kernels) print_row(kind, cost, nodes_text(nodes));
  fmt::print("\n");
  for (const auto& [kind, cost] : kinds) print_row(kind, cost, fmt::format("calls: {}", cost.calls));
  print_row("total", total, fmt::format("calls: {}", total.calls));
  if (!measurement.limits) {
    return fmt::print(
        "\nEach time includes a launch and a wait for the GPU, so a whole run takes less than their sum.\n");
  }
  fmt::print("\nThe measured limits are {:.1f} GFLOP/s and {:.1f} GB/s from memory (threads: {}).\n",
             measurement.limits->flops, measurement.limits->bytes, measurement.threads);
}

}  // namespace

void add_profile(Command& program) {
  const auto flags = std::make_shared<ProfileFlags>();
  Command command = program.subcommand("profile", "Time each kernel of a model");
  flags->inputs.declare(command);
  flags->timing.declare(command);
  command.option(
      "--trace", "FILE.json", [flags](const std::string& path) { flags->trace = path; },
      "Write the last run as a Chrome trace");
  flags->model.declare(command);
  command.action([flags] {
    flags->model.choose_precision();
    (flags->timing.json ? print_profile_as_json : print_as_table)(measure(*flags));
  });
}

}  // namespace ferrule::cli
