#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/artifact.h"
#include "runtime/library_calls.h"
#include "runtime/loader.h"
#include "runtime/profile.h"

namespace ferrule::runtime {

class Run;

/// An artifact that is loaded and ready. Any number of threads may run it at once.
class Executable {
 public:
  /// Each run uses up to `threads` threads, the caller's included. The packed functions that the artifact calls are
  /// looked up now, in the process's registry.
  Executable(Artifact artifact, int threads);
  ~Executable();

  const Artifact& artifact() const { return artifact_; }
  const Description& description() const { return artifact_.description; }

  /// Takes a value for each input of the description, in order, and checks them against its ports and guards. The
  /// outputs are fresh and the caller's. A failure names the nodes of the step that was running.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, Profile* profile = nullptr) const;

 private:
  std::unique_ptr<Run> take_run() const;
  void keep_run(std::unique_ptr<Run> run) const;

  Artifact artifact_;
  LoadedCode code_;
  std::vector<const void*> weight_addresses_;
  int threads_;
  mutable SharedState shared_;
  /// Runs that have finished, with their memory. These are swapped in and out, so running takes no lock.
  mutable std::array<std::atomic<Run*>, 64> idle_runs_ = {};
};

}  // namespace ferrule::runtime
