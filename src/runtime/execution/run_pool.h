#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/execution/run.h"
#include "runtime/settings.h"

namespace ferrule::runtime {

/// The runs of one executable that have finished, with their memory. They are swapped in and out without a lock.
/// Memory is kept only while runs keep needing about that much.
class RunPool {
 public:
  RunPool(const Description& description, SharedState& shared, Settings settings);
  ~RunPool();

  /// For inputs of this size in all.
  std::unique_ptr<Run> take(int64_t input_bytes);
  /// For a run that succeeded.
  void keep(std::unique_ptr<Run> run);
  /// Hands a run's memory back to the system.
  static void discard(std::unique_ptr<Run> run);

 private:
  MemoryBudget& budget() const { return *settings_.budget(); }
  std::unique_ptr<Run> take_from(std::atomic<Run*>& place);
  void discard_idle_runs();
  /// The most bytes that are worth keeping in one run, now that one has needed `bytes`.
  int64_t worth_keeping_after(int64_t bytes);

  const Description& description_;
  SharedState& shared_;
  Settings settings_;
  std::array<std::atomic<Run*>, 64> idle_runs_ = {};
  std::atomic<int64_t> most_kept_bytes_ = 0;  ///< By any one of them.
  std::array<std::atomic<int64_t>, 8> recent_needs_ = {};
  std::atomic<size_t> recent_count_ = 0;
};

}  // namespace ferrule::runtime
