#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/run.h"
#include "runtime/settings.h"

namespace ferrule::runtime {

/// The runs of one executable that have finished, with their memory. They are swapped in and out without a lock.
class RunPool {
 public:
  RunPool(const Description& description, SharedState& shared, Settings settings)
      : description_(description), shared_(shared), settings_(std::move(settings)) {}
  ~RunPool();

  std::unique_ptr<Run> take();
  void keep(std::unique_ptr<Run> run);

 private:
  const Description& description_;
  SharedState& shared_;
  Settings settings_;
  std::array<std::atomic<Run*>, 64> idle_runs_ = {};
};

}  // namespace ferrule::runtime
