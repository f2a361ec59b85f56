#include "driver/variants.h"

#include <algorithm>
#include <unordered_map>

namespace ferrule::driver {
namespace {

bool serves(const Variant& variant, std::span<const ffi::Any> inputs) {
  return runtime::first_broken(variant->description().guards, inputs) == nullptr;
}

/// Enough to tell most weights apart without reading them whole.
size_t fingerprint(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  return std::hash<std::string_view>()(bytes.substr(0, 256)) ^ bytes.size();
}

void share_weights(std::vector<Tensor>& weights, std::span<const Variant> variants) {
  std::unordered_multimap<size_t, const Tensor*> known;
  for (const Variant& variant : variants) {
    for (const Tensor& weight : variant->artifact().weights) known.emplace(fingerprint(weight), &weight);
  }
  for (Tensor& weight : weights) {
    const auto [first, last] = known.equal_range(fingerprint(weight));
    const auto equal = std::find_if(first, last, [&](const auto& entry) { return *entry.second == weight; });
    if (equal != last) weight = *equal->second;
  }
}

}  // namespace

void Variants::set_main(runtime::Artifact artifact, int threads) {
  main_ = std::make_shared<runtime::Executable>(std::move(artifact), threads);
  ++count_;
}

Variant Variants::find(std::span<const ffi::Any> inputs) {
  if (main_ && serves(main_, inputs)) return main_;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(others_, [&](const Variant& variant) { return serves(variant, inputs); });
  if (found == others_.end()) return nullptr;
  others_.splice(others_.begin(), others_, found);
  return others_.front();
}

Variant Variants::add(runtime::Artifact artifact, int threads) {
  share_weights(artifact.weights, all());
  Variant variant = std::make_shared<runtime::Executable>(std::move(artifact), threads);
  ++count_;
  const std::scoped_lock lock(mutex_);
  others_.push_front(variant);
  if (others_.size() > capacity) others_.pop_back();
  return variant;
}

Variant Variants::representative() const {
  const std::vector<Variant> variants = all();
  return variants.empty() ? nullptr : variants.front();
}

std::vector<Variant> Variants::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Variant> variants(others_.begin(), others_.end());
  if (main_) variants.insert(variants.begin(), main_);
  return variants;
}

}  // namespace ferrule::driver
