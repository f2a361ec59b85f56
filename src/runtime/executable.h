#pragma once

#include <memory>

#include "runtime/artifact.h"
#include "runtime/execution/library_calls.h"
#include "runtime/loader.h"
#include "runtime/settings.h"

namespace ferrule::runtime {

class RunPool;

/// An artifact that is loaded and ready. Any number of threads may run it at once.
class Executable {
 public:
  /// The packed functions that the artifact calls are looked up now, in the process's registry.
  Executable(Artifact artifact, Settings settings);
  ~Executable();

  const Artifact& artifact() const { return artifact_; }
  const Description& description() const { return artifact_.description; }

  /// Takes a value for each input of the description, in order, and checks them against its ports and guards. The
  /// outputs are fresh and the caller's. A failure names the nodes of the step that was running.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, const RunOptions& options = {}) const;

 private:
  std::vector<ffi::Any> execute(std::span<const ffi::Any> inputs, const RunOptions& options) const;

  Artifact artifact_;
  LoadedCode code_;
  std::vector<const void*> weight_addresses_;
  mutable SharedState shared_;
  std::unique_ptr<RunPool> runs_;
};

}  // namespace ferrule::runtime
