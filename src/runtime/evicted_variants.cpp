#include "runtime/evicted_variants.h"

#include <algorithm>
#include <unordered_set>

#include "os/fork.h"

namespace ferrule::runtime {
namespace {

/// Adds up the memory of variants, with each weight counted once.
class Tally {
 public:
  explicit Tally(std::span<const Variant> uncounted) {
    for (const Variant& variant : uncounted) {
      for (const Tensor& weight : variant->artifact().weights) weights_.insert(weight.data());
    }
  }

  /// Returns the total so far.
  size_t add(const Builds& builds) {
    for (const Artifact& build : builds) {
      const Description& description = build.description;
      bytes_ +=
          build.code.size() + std::span(description.nodes).size_bytes() + std::span(description.steps).size_bytes();
      for (const DeviceKernel& kernel : build.device_kernels) bytes_ += kernel.ptx.size();
      for (const Tensor& weight : build.weights) {
        if (weights_.insert(weight.data()).second) bytes_ += weight.bytes();
      }
    }
    return bytes_;
  }

 private:
  std::unordered_set<const void*> weights_;
  size_t bytes_ = 0;
};

}  // namespace

void EvictedVariants::put(Builds builds, std::span<const Variant> loaded) {
  if (!can_be_saved(builds.front())) {
    ++forgotten_count_;
    return;
  }
  const ForkDelay delay;
  variants_.push_front(std::move(builds));

  Tally tally(loaded);
  size_t kept = 0;
  for (const Builds& variant : variants_) {
    if (kept == most_variants || tally.add(variant) > most_bytes) break;
    ++kept;
  }
  forgotten_count_ += variants_.size() - kept;
  variants_.resize(kept);
}

const Builds* EvictedVariants::find(std::span<const ffi::Any> inputs) const {
  const auto found = std::ranges::find_if(variants_, [&](const Builds& each) { return serves(each.front(), inputs); });
  return found == variants_.end() ? nullptr : &*found;
}

void EvictedVariants::remove(const Builds* builds) {
  const ForkDelay delay;
  variants_.remove_if([&](const Builds& each) { return &each == builds; });
}

}  // namespace ferrule::runtime
