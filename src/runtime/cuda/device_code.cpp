#include "runtime/cuda/device_code.h"

#include <map>
#include <mutex>

#include "os/guard_pages.h"

namespace ferrule::cuda {
namespace {

using HostPlace = std::pair<const std::byte*, size_t>;

HostPlace place_of(const Tensor& weight) { return {weight.data(), weight.bytes()}; }

/// A pointer into `whole` that counts its own owners.
DeviceMemory part_of(const DeviceMemory& whole, size_t offset) {
  return {whole.get() + offset, [held = whole](std::byte*) mutable { held.reset(); }};
}

/// Gives a copy to each place that has none.
void upload_missing(std::map<HostPlace, DeviceMemory>& copies) {
  size_t bytes = 0;
  for (const auto& [place, copy] : copies) bytes += copy ? 0 : room_for(place.second);
  if (bytes == 0) return;
  // Apart, a checker sees where each ends.
  const DeviceMemory whole = has_guard_pages() ? nullptr : allocate(bytes, "the model's weights");
  size_t offset = 0;
  for (auto& [place, copy] : copies) {
    if (copy) continue;
    const auto [data, size] = place;
    copy = whole ? part_of(whole, offset) : allocate(size, "a weight");
    offset += room_for(size);
    driver().copy_to_device(address_of(copy.get()), data, size, legacy_stream());
  }
  driver().synchronize_stream(legacy_stream());
}

/// A copy of each weight on the device, or null for an empty one. The context must be current.
///
/// Weights that lie at one place on the host, as those of a model's variants do, share a copy. So the caller must keep
/// each weight for as long as its copy. Those that have none yet go into one allocation.
std::vector<DeviceMemory> upload_weights(std::span<const Tensor> weights) {
  static std::mutex mutex;
  static auto& uploaded = *new std::map<HostPlace, DeviceMemory::weak_type>;
  const std::scoped_lock lock(mutex);
  std::erase_if(uploaded, [](const auto& entry) { return entry.second.expired(); });

  std::map<HostPlace, DeviceMemory> copies;
  for (const Tensor& weight : weights) {
    if (weight.size() > 0) copies[place_of(weight)] = uploaded[place_of(weight)].lock();
  }
  upload_missing(copies);
  for (const auto& [place, copy] : copies) uploaded[place] = copy;

  std::vector<DeviceMemory> in_order;
  for (const Tensor& weight : weights) in_order.push_back(copies[place_of(weight)]);
  return in_order;
}

}  // namespace

DeviceCode::DeviceCode(const runtime::Artifact& artifact) : kernels(artifact.device_kernels) {
  const CurrentContext context;
  std::vector<Tensor> on_host;
  for (const size_t place : artifact.description.device_weights) on_host.push_back(artifact.weights.at(place));
  weights = upload_weights(on_host);
  // A driver that cannot compile the PTX is then found out now, not by a run.
  if (!artifact.device_kernels.empty()) kernels.at(0);
  outputs = std::make_shared<OutputPool>(artifact.description.outputs.size());
}

}  // namespace ferrule::cuda
