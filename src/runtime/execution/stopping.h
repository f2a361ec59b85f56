#pragma once

#include <algorithm>

#include "base/function_ref.h"
#include "runtime/settings.h"

namespace ferrule::runtime {

/// The steady clock as of the system's last tick, a few milliseconds ago at most. It takes a few nanoseconds to read.
Deadline coarse_now();

/// Watches one run for the reasons to stop that its options give.
class StopWatcher {
 public:
  /// Throws if the run should not even start.
  void start(const RunOptions& options);

  bool is_watching() const { return is_watching_; }
  /// Throws if the run must stop. Any of its threads may ask, and only the caller's looks for an interrupt.
  void check(bool is_caller);

 private:
  void check_at(Deadline now) const;

  RunOptions options_;
  bool is_watching_ = false;
  Deadline next_poll_;
};

/// Does work that is no run, such as a compile, and stops it at a `cancellation_point` for the reasons that stop a run.
void run_stoppably(const RunOptions& options, FunctionRef<void()> work);

/// How many iterations of a parallel loop a thread runs between two checks. What one costs is unknown, so it starts
/// with few and works up to some milliseconds' worth.
class SliceLength {
 public:
  SliceLength() = default;
  explicit SliceLength(int64_t extent) : iterations_(extent / 4096 + 1) {}

  int64_t iterations() const { return iterations_; }
  /// Takes the time of a whole slice.
  void adapt(Deadline::duration time) {
    using namespace std::chrono_literals;
    if (time < 1ms) iterations_ = std::min(iterations_, INT64_MAX / 8) * 8;
    if (time > 20ms) iterations_ = (iterations_ + 1) / 2;
  }

 private:
  int64_t iterations_ = 1;
};

}  // namespace ferrule::runtime
