#pragma once

#include <span>
#include <unordered_map>

#include "plan.h"

namespace ferrule::onednn {

/// A network built for one set of shapes. It has one scratch memory, as Ferrule never runs an engine twice at once.
class Engine {
 public:
  Engine(Network network, int threads);

  /// Takes the addresses of row-major tensors. Returns false if a Check fails, and the outputs then mean nothing.
  bool run(std::span<void* const> inputs, std::span<void* const> outputs);

 private:
  using Arguments = std::unordered_map<int, dnnl::memory>;

  dnnl::memory handle_on(const View& view);
  bool passes(const Check& check, const dnnl::memory& memory);

  int threads_;
  Plan plan_;
  dnnl::stream stream_{cpu()};
  dnnl::memory scratch_;
  std::vector<Arguments> arguments_;                   ///< For each call.
  std::vector<std::pair<dnnl::memory, size_t>> lent_;  ///< The handles on inputs and outputs, with their buffers.
};

}  // namespace ferrule::onednn
