#include <fmt/format.h>

#include <map>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/timing.h"

namespace ferrule::cli {
namespace {

struct ProfileFlags {
  ModelFlags model;
  InputFlags inputs;
  TimingFlags timing;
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

/// Makes the sizes of `inputs` the typical ones, and returns whether any was not.
bool make_typical(driver::Options& options, std::span<const runtime::Port> ports, std::span<const ffi::Any> inputs) {
  bool has_changed = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].shape || inputs[i].tag() != FERRULE_TENSOR) continue;
    const std::vector<int64_t>& sizes = inputs[i].tensor().shape();
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == (*ports[i].shape)[axis].typical) continue;
      std::optional<SizeRange>& range = options.shapes.try_emplace(ports[i].name, sizes.size()).first->second[axis];
      range = range.value_or(SizeRange());
      range->typical = sizes[axis];
      has_changed = true;
    }
  }
  return has_changed;
}

/// A step's work is counted at the typical sizes, so the code that is measured must have these inputs as typical.
driver::Variant variant_to_measure(const driver::Model& model, ModelFlags flags, std::span<ffi::Any> inputs) {
  runtime::conform_inputs(model.inputs(), inputs);
  return make_typical(flags.options, model.inputs(), inputs) ? flags.load().variant_for(inputs)
                                                             : model.variant_for(inputs);
}

std::vector<Kernel> measure(const ProfileFlags& flags) {
  const NamedTensors given = flags.inputs.read();
  const driver::Model model = flags.model.load();
  std::vector<ffi::Any> inputs = arrange_inputs(model, given, flags.model.options);
  const driver::Variant variant = variant_to_measure(model, flags.model, inputs);
  variant->run(inputs);
  std::vector<runtime::Profile> profiles;
  flags.timing.repeat([&] { variant->run(inputs, &profiles.emplace_back()); });

  const runtime::Description& description = variant->description();
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < description.steps.size(); ++i) {
    const runtime::Step& step = description.steps[i];
    const int64_t calls = profiles[0][i].calls;
    if (step.kind.empty() || calls == 0) continue;
    std::vector<double> times;
    for (const runtime::Profile& profile : profiles) times.push_back(profile[i].seconds);
    kernels.push_back(
        {step.kind, {}, {calls, quantile(times, 0.5), 1.0 * calls * step.flops, 1.0 * calls * step.bytes}});
    for (const int place : step.nodes) kernels.back().nodes.push_back(description.nodes[place]);
  }
  return kernels;
}

void print_as_json(const std::vector<Kernel>& kernels, const Cost& total) {
  Json rows = Json::array();
  for (const auto& [kind, nodes, cost] : kernels) {
    Json sources = Json::array();
    for (const runtime::SourceNode& node : nodes) sources.push_back({{"name", node.name}, {"op", node.op}});
    rows.push_back({{"kind", kind},
                    {"nodes", sources},
                    {"calls", cost.calls},
                    {"ms", cost.seconds * 1e3},
                    {"flops", cost.flops},
                    {"bytes", cost.bytes},
                    {"gflops_per_second", cost.billions_per_second(cost.flops)},
                    {"gigabytes_per_second", cost.billions_per_second(cost.bytes)}});
  }
  print_json({{"ms", total.seconds * 1e3}, {"kernels", rows}});
}

/// "stem/conv (Conv Relu)"
std::string nodes_text(std::span<const runtime::SourceNode> nodes) {
  constexpr size_t most_shown = 8;
  if (nodes.empty()) return "";
  std::vector<std::string_view> ops;
  for (const runtime::SourceNode& node : nodes) ops.emplace_back(node.op);
  if (ops.size() > most_shown) {
    ops.resize(most_shown);
    ops.back() = "...";
  }
  return fmt::format("{} ({})", nodes.front().name, fmt::join(ops, " "));
}

void print_as_table(const std::vector<Kernel>& kernels, const Cost& total) {
  std::map<std::string, Cost> kinds;
  for (const auto& [kind, nodes, cost] : kernels) kinds[kind] += cost;
  size_t width = 5;
  for (const auto& [kind, cost] : kinds) width = std::max(width, kind.size());
  const auto print_row = [&](std::string_view kind, const Cost& cost, const std::string& note) {
    fmt::print("{:{}} {:9.3f} {:5.1f}% {:8.1f} {:7.1f}  {}\n", kind, width, cost.seconds * 1e3,
               total.seconds > 0 ? 100 * cost.seconds / total.seconds : 0, cost.billions_per_second(cost.flops),
               cost.billions_per_second(cost.bytes), note);
  };
  fmt::print("{:{}} {:>9} {:>6} {:>8} {:>7}  nodes\n", "kind", width, "ms", "share", "GFLOP/s", "GB/s");
  for (const auto& [kind, nodes, cost] : kernels) print_row(kind, cost, nodes_text(nodes));
  fmt::print("\n");
  for (const auto& [kind, cost] : kinds) print_row(kind, cost, fmt::format("calls: {}", cost.calls));
  print_row("total", total, fmt::format("calls: {}", total.calls));
}

void profile(const ProfileFlags& flags) {
  const std::vector<Kernel> kernels = measure(flags);
  Cost total;
  for (const Kernel& kernel : kernels) total += kernel.cost;
  (flags.timing.json ? print_as_json : print_as_table)(kernels, total);
}

}  // namespace

void add_profile(Command& program) {
  const auto flags = std::make_shared<ProfileFlags>();
  Command command = program.subcommand("profile", "Time each kernel of a model");
  flags->inputs.declare(command);
  flags->timing.declare(command);
  flags->model.declare(command);
  command.action([flags] { profile(*flags); });
}

}  // namespace ferrule::cli
