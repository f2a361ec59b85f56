#include "runtime/variants.h"

#include <algorithm>

#include "runtime/distinct_weights.h"
#include "runtime/library/library.h"

namespace ferrule::runtime {
namespace {

bool serves(const Variant& variant, std::span<const ffi::Any> inputs) {
  return first_broken(variant->description().guards, inputs) == nullptr;
}

void require_functions(const Artifact& artifact) {
  for (const std::string& name : artifact.description.functions) {
    if (artifact.own_functions.contains(name) || registry_with_library().find(name)) continue;
    throw input_error("the model calls a packed function, and no function is named \"{}\"", name)
        .with_help("register it, or load the plugin that does, before loading the model");
  }
}

}  // namespace

Variants::Variants(std::vector<Builds> first, Settings settings) : settings_(std::move(settings)) {
  for (Builds& builds : first) first_.push_back(load(std::move(builds)));
}

Variants::Entry Variants::load(Builds builds) const {
  std::vector<Target> targets;
  for (const Artifact& build : builds) targets.push_back(build.target);
  const auto best = builds.begin() + static_cast<ptrdiff_t>(best_runnable(targets));
  require_functions(*best);
  Variant variant = std::make_shared<Executable>(std::move(*best), settings_);
  builds.erase(best);
  return {std::move(variant), std::move(builds)};
}

Variant Variants::find(std::span<const ffi::Any> inputs) {
  const auto is_for_inputs = [&](const Entry& entry) { return serves(entry.variant, inputs); };
  if (const auto found = std::ranges::find_if(first_, is_for_inputs); found != first_.end()) return found->variant;
  const std::scoped_lock lock(mutex_);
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
  weights.share(builds);
  Entry entry = load(std::move(builds));
  const std::scoped_lock lock(mutex_);
  added_.push_front(std::move(entry));
  if (added_.size() > capacity) added_.pop_back();
  return added_.front().variant;
}

std::vector<Variants::Entry> Variants::entries() const {
  std::vector<Entry> entries = first_;
  const std::scoped_lock lock(mutex_);
  entries.insert(entries.end(), added_.begin(), added_.end());
  return entries;
}

std::vector<Variant> Variants::loaded() const {
  std::vector<Variant> variants;
  for (const Entry& entry : entries()) variants.push_back(entry.variant);
  return variants;
}

std::vector<Builds> Variants::builds() const {
  std::vector<Builds> all;
  for (Entry& entry : entries()) {
    Builds& builds = all.emplace_back(std::move(entry.for_other_targets));
    builds.insert(builds.begin(), entry.variant->artifact());
  }
  return all;
}

}  // namespace ferrule::runtime
