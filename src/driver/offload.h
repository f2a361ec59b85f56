#pragma once

#include <atomic>
#include <mutex>

#include "driver/options.h"
#include "runtime/artifact.h"

namespace ferrule {
class Program;
namespace bridges {
struct Offloaded;
}
}  // namespace ferrule

/// The pipeline's dealings with backends: docs/backends.md.
namespace ferrule::driver {

class Dump;

/// Loads the backends that the options name, and throws for one that is missing.
void require_backends(const Options& options);

/// One compile's use of backends. If the options ask for none, it only runs the passes.
class Offloading {
 public:
  Offloading(const Options& options, int threads);
  ~Offloading();

  /// As the function of this name, but the backends take their groups just before the first "decompose".
  Program apply_passes(const Program& program, std::span<const std::string> names, Dump& dump);
  /// Gives the artifact of that program its engines, and says where each node runs.
  void complete(runtime::Artifact& artifact) const;

 private:
  const Options& options_;
  int threads_;
  std::shared_ptr<std::atomic<int64_t>> engine_builds_;
  std::unique_ptr<bridges::Offloaded> offloaded_;
};

/// The artifact's description as things stand: a group may have fallen back to native code since it was compiled.
runtime::Description current_description(const runtime::Artifact& artifact);

/// Counts the engines of one model, those of variants that it has dropped included. Safe under threads.
class EngineBuilds {
 public:
  void watch(const runtime::Artifact& artifact);
  int64_t count() const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<const std::atomic<int64_t>>> counters_;
};

}  // namespace ferrule::driver
