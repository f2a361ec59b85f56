#include "bridges/keep_native.h"

#include <algorithm>

#include "base/near_matches.h"
#include "os/log.h"

namespace ferrule::bridges {
namespace {

/// Sorted, and each once.
std::vector<std::string> names_in(const Program& program) {
  std::set<std::string> names;
  for (const SourceNode& source : program.info().sources) names.insert({source.name, source.op});
  for_each_node(program.body(), [&](const Node& node) { names.emplace(node.op.name()); });
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace

KeepNative::KeepNative(const Program& program, std::span<const std::string> names)
    : names_(names.begin(), names.end()) {
  names_.erase("");
  for (const SourceNode& source : program.info().sources) {
    is_kept_.push_back(names_.contains(source.op) || names_.contains(source.name));
  }
  if (names_.empty()) return;

  for_each_node(program.body(), [&](const Node& node) {
    if (holds(node)) keep_inside(node);
  });
  const std::vector<std::string> known = names_in(program);
  for (const std::string& name : names_) {
    if (std::ranges::binary_search(known, name)) continue;
    warn(fmt::format("keep_native: no node of the model has the type or name \"{}\"{}", name,
                     did_you_mean(name, known)));
  }
}

void KeepNative::keep_inside(const Node& control_flow) {
  for (const Region& region : control_flow.regions) {
    for_each_node(region, [&](const Node& node) {
      for (const int source : node.origin) is_kept_[source] = true;
    });
  }
}

bool KeepNative::holds(const Node& node) const {
  return names_.contains(node.op.name()) ||
         std::ranges::any_of(node.origin, [&](int source) { return is_kept_[source]; });
}

}  // namespace ferrule::bridges
