#include "schedule/memory/placement.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/control_flow.h"
#include "ops/engine_call.h"
#include "ops/index_maps.h"
#include "ops/library.h"
#include "ops/sources.h"
#include "schedule/fusion/access.h"

namespace ferrule {
namespace {

/// The host is done with this many elements long before a launch would be.
constexpr int64_t few_elements = 64;

/// Integers for each item of a batch are mostly sizes, so they go by their typical number. Floats are the model's real
/// work, of which there may be any amount. A typical number of 0, as after a long window, says nothing of a real run.
bool is_small(Value value) {
  const Dim count = product(value.shape());
  const int64_t typical = loop::estimate(count);
  return (typical > 0 && !is_float(value.dtype()) ? typical : count->bounds.max) <= few_elements;
}

}  // namespace

Placement::Placement(const Program& program, const Target& target, const ScheduleOptions& options)
    : uses_device_(has_gpu(target) && options.optimise), is_wanted_on_host_(program.value_count()) {
  if (uses_device_) find_host_work(program.body());
}

Side Placement::side_of(const Group& group) const {
  const auto is_for_host = [&](const Node* node) { return is_host_work(*node); };
  return uses_device_ && !std::ranges::all_of(group.nodes, is_for_host) ? Side::Device : Side::Host;
}

Side Placement::side_of(Value value) const {
  while (made_by<ops::Reshape>(value) != nullptr) value = value.producer()->inputs.front();
  if (!uses_device_ || !can_be_on_device(value.dtype()) || value.constant()) return Side::Host;
  const Node* producer = value.producer();
  if (producer == nullptr) return Side::Device;
  if (const auto* engine = producer->op.as<ops::EngineCall>()) return engine->side;
  // A few integers that come out of a branch or a loop are counters, flags or sizes.
  if (!producer->regions.empty()) return is_small(value) && !is_float(value.dtype()) ? Side::Host : Side::Device;
  return is_any<ops::LibraryCall>(*producer) || is_host_work(*producer) ? Side::Host : Side::Device;
}

void Placement::find_host_work(const Region& region) {
  for (auto at = region.nodes.rbegin(); at != region.nodes.rend(); ++at) {
    const Node& node = **at;
    if (node.op.form() == OpForm::Structural) {
      note_reads_of_structure(node);
      for (const Region& inner : node.regions) find_host_work(inner);
    } else if (is_host_work(node)) {
      for (const Value input : node.inputs) want_on_host(input);
    }
  }
}

void Placement::note_reads_of_structure(const Node& node) {
  if (is_any<ops::LibraryCall, ops::ReadSizes, ops::If>(node)) {
    for (const Value input : node.inputs) want_on_host(input);
    for (const Region& branch : node.regions) note_sources(branch.results, node.outputs);
  } else if (is_any<ops::Loop>(node)) {
    // Its inputs, and the results of its body, start with the condition.
    for (const std::span<const Value> values : {std::span(node.inputs), std::span(node.regions.front().results)}) {
      want_on_host(values.front());
      note_sources(values.subspan(1), node.outputs);
    }
  }
}

void Placement::note_sources(std::span<const Value> sources, const Values& results) {
  for (size_t i = 0; i < sources.size(); ++i) {
    if (side_of(results[i]) == Side::Host) want_on_host(sources[i]);
  }
}

bool Placement::is_host_work(const Node& node) const {
  const auto is_at_hand = [](Value input) { return input.constant() || is_small(input); };
  return is_wanted_on_host_[node.output().id()] && is_small(node.output()) &&
         std::ranges::all_of(node.inputs, is_at_hand);
}

}  // namespace ferrule
