#include <fmt/format.h>

#include <algorithm>

#include "cli/inspect/report.h"
#include "cli/output.h"

namespace ferrule::cli {
namespace {

/// "1.25 GFLOP"
std::string amount(int64_t count, std::string_view unit) {
  double value = static_cast<double>(count);
  std::string_view prefixes = "kMGTPE";
  if (value < 1000) return fmt::format("{} {}", count, unit);
  for (value /= 1000; value >= 999.5; value /= 1000) prefixes.remove_prefix(1);
  return fmt::format("{:.3g} {}{}", value, prefixes.front(), unit);
}

void print_heading(std::string_view heading) { fmt::print("\n{}\n", heading); }

void print_ports(std::span<const runtime::Port> ports) {
  for (const runtime::Port& port : ports) {
    std::vector<int64_t> sizes;
    bool is_fixed = true;
    for (const runtime::Axis& axis : port.shape.value_or(std::vector<runtime::Axis>())) {
      sizes.push_back(axis.typical);
      is_fixed &= axis.is_fixed();
    }
    print_line("  {}: {}{}{}", port.name, type_text(port),
               is_fixed ? "" : fmt::format(", typically [{}]", fmt::join(sizes, ", ")),
               port.has_default ? ", with a default" : "");
  }
}

void print_weights(const Inspection& inspection, const Totals& totals) {
  print_heading("weights");
  for (const auto& [dtype, weights] : inspection.weights) {
    print_line("  {}: {} elements in {} tensors, {}", long_name_of(dtype), weights.elements, weights.tensors,
               amount(weights.bytes, "B"));
  }
  if (inspection.artifact) print_line("  packed for the kernels: {}", amount(totals.packed_bytes, "B"));
}

void print_kernels(const Inspection& inspection) {
  print_heading(
      fmt::format("kernels ({}, for {})", inspection.boxes.size(), printable(inspection.artifact->target.name)));
  size_t width = 0;
  for (const Inspection::Box& box : inspection.boxes) width = std::max(width, box.kind.size());
  for (const Inspection::Box& box : inspection.boxes) {
    std::vector<std::string_view> ops;
    for (const int place : box.nodes) ops.emplace_back(inspection.nodes[place].op);
    const std::string nodes =
        ops.empty() ? "" : fmt::format("  \"{}\" ({})", inspection.nodes[box.nodes.front()].name, fmt::join(ops, " "));
    print_line("  {:{}} {:>11}{}", box.kind, width, amount(box.flops, "FLOP"), nodes);
  }
}

void print_placement(const Inspection& inspection) {
  print_heading("placement");
  std::map<std::string, int64_t> counts;
  for (const runtime::SourceNode& node : inspection.nodes) ++counts[node.backend];
  std::map<std::string, double> flops;
  double total = 0;
  for (const Inspection::Box& box : inspection.boxes) {
    flops[box.backend] += static_cast<double>(box.flops);
    total += static_cast<double>(box.flops);
  }
  for (const auto& [backend, count] : counts) {
    print_line("  {}: {} of {} nodes{}", backend, count, inspection.nodes.size(),
               total > 0 ? fmt::format(", {:.1f}% of the arithmetic", 100 * flops[backend] / total) : "");
  }
  for (const runtime::SourceNode& node : inspection.nodes) {
    if (node.backend == "native" && node.reason.empty()) continue;
    print_line("  {} \"{}\": {}{}", node.op, node.name, node.backend,
               node.reason.empty() ? "" : " (" + node.reason + ")");
  }
}

void print_unsupported(const Inspection& inspection) {
  print_heading("unsupported");
  for (const auto& [what, names] : inspection.unsupported) print_line("  {}: \"{}\"", what, fmt::join(names, "\", \""));
  if (inspection.unsupported.empty()) print_line("{}", inspection.artifact ? "  nothing" : "  no operator or type");
  if (inspection.artifact) return;
  print_heading("not compiled");
  fmt::print("  {}\n", printable_lines(inspection.obstacle));
}

}  // namespace

void print_as_text(const Inspection& inspection) {
  const Totals totals = totals_of(inspection);
  print_line("inputs");
  print_ports(inspection.signature.inputs);
  print_heading("outputs");
  print_ports(inspection.signature.outputs);
  print_heading(fmt::format("operators ({} nodes)", inspection.nodes.size()));
  for (const auto& [op, count] : totals.operators) print_line("  {:6} {}", count, op);
  print_weights(inspection, totals);
  if (inspection.artifact) {
    print_heading("arithmetic");
    print_line("  {} at the typical sizes", amount(totals.flops, "FLOP"));
    print_heading("planned memory");
    print_line("  {} between the kernels and {} of outputs, at the typical sizes",
               amount(inspection.artifact->description.planned_bytes, "B"), amount(totals.output_bytes, "B"));
    print_kernels(inspection);
    print_placement(inspection);
  }
  print_unsupported(inspection);
}

}  // namespace ferrule::cli
