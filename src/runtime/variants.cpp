#include "runtime/variants.h"

#include <algorithm>

#include "os/fork.h"
#include "runtime/library/library.h"
#include "runtime/panels.h"

namespace ferrule::runtime {
namespace {

void require_functions(const Artifact& artifact) {
  const ffi::Registry& registry = registry_with_library();
  for (const std::string& name : artifact.description.functions) {
    if (artifact.own_functions.contains(name) || registry.find(name)) continue;
    if (name.starts_with("library.")) {
      throw unsupported_error("the model was compiled by a newer Ferrule: it calls \"{}\"", name)
          .with_help("upgrade Ferrule, or compile the model again with this release");
    }
    throw input_error("the model calls a packed function, and no function is named \"{}\"", name)
        .with_help("register it, or load the plugin that does, before loading the model");
  }
}

}  // namespace

Builds Variants::Entry::builds() const {
  Builds builds = {variant->artifact()};
  builds.insert(builds.end(), for_other_targets.begin(), for_other_targets.end());
  return builds;
}

Variants::Variants(std::vector<Builds> first, Settings settings) : settings_(std::move(settings)) {
  DistinctWeights known;
  for (Builds& builds : first) first_.push_back(load(std::move(builds), first.size() > 1 ? &known : nullptr));
}

Variants::Entry Variants::load(Builds builds, DistinctWeights* known) const {
  std::vector<Target> targets;
  for (const Artifact& build : builds) targets.push_back(build.target);
  const auto best = builds.begin() + static_cast<ptrdiff_t>(best_runnable(targets));
  require_functions(*best);
  repack_panels(*best);
  if (known != nullptr) known->share(builds);
  Variant variant = std::make_shared<Executable>(std::move(*best), settings_);
  builds.erase(best);
  return {std::move(variant), std::move(builds)};
}

Variant Variants::find(std::span<const ffi::Any> inputs) {
  const auto is_for_inputs = [&](const Entry& entry) { return serves(entry.variant->artifact(), inputs); };
  if (const auto found = std::ranges::find_if(first_, is_for_inputs); found != first_.end()) return found->variant;
  const ForkSafeLock lock(mutex_);
  const auto found = std::ranges::find_if(added_, is_for_inputs);
  if (found == added_.end()) return nullptr;
  added_.splice(added_.begin(), added_, found);
  return found->variant;
}

Variant Variants::add(Builds builds) {
  DistinctWeights weights;
  for (const Variant& variant : loaded()) {
    for (const Tensor& weight : variant->artifact().weights) weights.add(weight);
  }
  Entry entry = load(std::move(builds), &weights);
  const ForkSafeLock lock(mutex_);
  added_.push_front(std::move(entry));
  return added_.front().variant;
}

std::optional<Builds> Variants::unload_excess() {
  // It is freed outside the lock: releasing a Python function waits for the GIL, whose holder may want the lock.
  std::list<Entry> excess;
  {
    const ForkSafeLock lock(mutex_);
    if (added_.size() <= capacity) return std::nullopt;
    excess.splice(excess.end(), added_, std::prev(added_.end()));
  }
  return excess.front().builds();
}

std::vector<Variant> Variants::loaded() const {
  std::vector<Variant> variants;
  for (const Entry& entry : first_) variants.push_back(entry.variant);
  const ForkSafeLock lock(mutex_);
  for (const Entry& entry : added_) variants.push_back(entry.variant);
  return variants;
}

std::vector<Builds> Variants::builds() const {
  std::vector<Builds> all;
  for (const Entry& entry : first_) all.push_back(entry.builds());
  const ForkSafeLock lock(mutex_);
  for (const Entry& entry : added_) all.push_back(entry.builds());
  return all;
}

}  // namespace ferrule::runtime
