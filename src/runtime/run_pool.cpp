#include "runtime/run_pool.h"

namespace ferrule::runtime {

RunPool::~RunPool() {
  for (const std::atomic<Run*>& run : idle_runs_) delete run.load();
}

std::unique_ptr<Run> RunPool::take() {
  for (std::atomic<Run*>& place : idle_runs_) {
    if (Run* run = place.exchange(nullptr)) return std::unique_ptr<Run>(run);
  }
  return std::make_unique<Run>(description_, shared_, settings_.threads());
}

void RunPool::keep(std::unique_ptr<Run> run) {
  for (std::atomic<Run*>& place : idle_runs_) {
    run.reset(place.exchange(run.release()));
    if (!run) return;
  }
}

}  // namespace ferrule::runtime
