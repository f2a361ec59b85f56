#pragma once

#include <atomic>
#include <mutex>

#include "bridges/keep_native.h"
#include "bridges/offload.h"
#include "driver/options.h"
#include "driver/pass_table.h"
#include "runtime/artifact.h"

/// The pipeline's dealings with backends: docs/backends.md.
namespace ferrule::driver {

/// Loads the backends that the options name, and throws for one that is missing.
void require_backends(const Options& options);

/// One compile's use of backends: what the passes of the phase `Offload` share.
class Offloading {
 public:
  Offloading(const Options& options, std::span<const Pass> passes, int threads);

  /// Keeps the first program that it is given, which is the phase's input.
  void remember_first(const Program& program);
  /// The first call must see the program before any of its nodes are folded away.
  const bridges::KeepNative& keep_native(const Program& program);
  /// Puts an engine call in the place of each group that a backend takes. If they take none, it returns the phase's
  /// input, so the code is just what it would be without backends.
  Program offload(const Program& program);
  /// Gives the artifact of that program its engines, and says where each node runs.
  void complete(runtime::Artifact& artifact) const;

 private:
  const Options& options_;
  std::vector<std::string> later_passes_;
  int threads_;
  std::optional<Program> input_;
  std::optional<bridges::KeepNative> keep_native_;
  std::shared_ptr<std::atomic<int64_t>> engine_builds_;
  std::optional<bridges::Offloaded> offloaded_;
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

/// For the backend "auto": the judge that goes by the clock. It times nothing that it has timed before, or whose time
/// is in the disk cache. `options` must outlive it.
bridges::Judge fastest_wins(const Options& options);

}  // namespace ferrule::driver
