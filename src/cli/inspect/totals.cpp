#include <algorithm>

#include "cli/inspect/report.h"

namespace ferrule::cli {
namespace {

int64_t typical_bytes(const runtime::Port& port) {
  if (!port.shape) return 0;
  double bytes = bytes_of(port.dtype);
  for (const runtime::Axis& axis : *port.shape) bytes *= static_cast<double>(axis.typical);
  return static_cast<int64_t>(std::clamp<double>(bytes, 0, max_tensor_bytes));
}

}  // namespace

Totals totals_of(const Inspection& inspection) {
  std::map<std::string, int64_t> counts;
  for (const runtime::SourceNode& node : inspection.nodes) ++counts[node.op];
  Totals totals{.operators = {counts.begin(), counts.end()}};
  std::ranges::stable_sort(totals.operators, std::greater(), [](const auto& entry) { return entry.second; });
  for (const auto& [dtype, weights] : inspection.weights) {
    totals.weights.tensors += weights.tensors;
    totals.weights.elements += weights.elements;
    totals.weights.bytes += weights.bytes;
  }
  if (!inspection.artifact) return totals;
  for (const Inspection::Box& box : inspection.boxes) totals.flops += box.flops;
  for (const Tensor& weight : inspection.artifact->weights) totals.packed_bytes += static_cast<int64_t>(weight.bytes());
  for (const runtime::Port& port : inspection.signature.outputs) totals.output_bytes += typical_bytes(port);
  return totals;
}

}  // namespace ferrule::cli
