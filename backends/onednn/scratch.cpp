#include <algorithm>
#include <map>

#include "plan.h"

namespace ferrule::onednn {

void place_scratch_buffers(Plan& plan) {
  constexpr size_t alignment = 64;
  std::vector<size_t> last_call(plan.buffers.size());
  for (size_t call = 0; call < plan.calls.size(); ++call) {
    for (const auto& [role, view] : plan.calls[call].arguments) last_call[view.buffer] = call;
  }

  std::vector<bool> is_placed(plan.buffers.size());
  std::map<size_t, size_t> live;  // Buffers by their position.
  const auto end_of = [](const Buffer& buffer) {
    return (buffer.position + buffer.bytes + alignment - 1) / alignment * alignment;
  };
  for (size_t call = 0; call < plan.calls.size(); ++call) {
    for (const auto& [role, view] : plan.calls[call].arguments) {
      Buffer& buffer = plan.buffers[view.buffer];
      if (buffer.kind != Buffer::Kind::Scratch || is_placed[view.buffer]) continue;
      // The lowest gap that fits keeps the memory in use small, and so in cache.
      for (const auto& [position, other] : live) {
        if (end_of(buffer) <= position) break;
        buffer.position = end_of(plan.buffers[other]);
      }
      live.emplace(buffer.position, view.buffer);
      is_placed[view.buffer] = true;
      plan.scratch_bytes = std::max(plan.scratch_bytes, end_of(buffer));
    }
    std::erase_if(live, [&](const auto& entry) { return last_call[entry.second] == call; });
  }
}

}  // namespace ferrule::onednn
