#include "schedule/memory/memory_plan.h"

#include <algorithm>
#include <unordered_map>

namespace ferrule {
namespace {

/// The node's inputs, and all that its regions read.
void for_each_value_read(const Node& node, FunctionRef<void(Value)> visitor) {
  std::ranges::for_each(node.inputs, visitor);
  for (const Region& region : node.regions) {
    for (const auto& inner : region.nodes) for_each_value_read(*inner, visitor);
    std::ranges::for_each(region.results, visitor);
  }
}

Values results_of(const Group& group) {
  Values results = group.root().outputs;
  if (group.sums_rows) results.push_back(group.row_sums());
  return results;
}

}  // namespace

std::vector<Values> last_uses(const Region& region, std::span<const Group> groups) {
  std::unordered_map<int, size_t> last_group;
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto note_use = [&](Value value) {
      if (const auto found = last_group.find(value.id()); found != last_group.end()) found->second = i;
    };
    for (const Node* node : groups[i].nodes) for_each_value_read(*node, note_use);
    for (const Value output : results_of(groups[i])) last_group[output.id()] = i;
  }
  for (const Value result : region.results) last_group[result.id()] = groups.size();

  std::vector<Values> ending(groups.size() + 1);
  for (const Group& group : groups) {
    for (const Value output : results_of(group)) ending[last_group[output.id()]].push_back(output);
  }
  return ending;
}

}  // namespace ferrule
