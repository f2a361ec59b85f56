#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

/// What a caller chooses about running: for a whole model, and for one run.
namespace ferrule::runtime {

class MemoryBudget;
struct HeldStates;

/// Make one for each model and give every variant a copy: the copies share one memory budget.
class Settings {
 public:
  /// Each run uses up to `threads` threads, the caller's included. `memory_limit` is in bytes, for all runs together.
  /// Throws an input error for a number that is out of range.
  Settings(int threads, std::optional<int64_t> memory_limit = {});  // NOLINT(google-explicit-constructor)

  int threads() const { return threads_; }
  const std::shared_ptr<MemoryBudget>& budget() const { return budget_; }

 private:
  int threads_;
  std::shared_ptr<MemoryBudget> budget_;
};

/// Stops the runs that were given it, now and later. Any thread, or a signal handler, may cancel it.
class CancelToken {
 public:
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }
  void reset() { is_cancelled_.store(false, std::memory_order_relaxed); }
  bool is_cancelled() const { return is_cancelled_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> is_cancelled_ = false;
};

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline no_deadline = Deadline::max();

/// That many seconds from now. Throws an input error for a number that is negative or NaN.
Deadline deadline_after(double seconds);

/// One call of a step of the description.
struct StepCall {
  int64_t step;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;

  double seconds() const { return std::chrono::duration<double>(end - start).count(); }
};

/// The calls of one run, in order. A run that is given it replaces what it holds.
using Profile = std::vector<StepCall>;

/// The caller's memory for one output, if there is any.
using OutputBuffer = std::optional<std::span<std::byte>>;

/// A run that is stopped throws an error of the kind Cancelled.
struct RunOptions {
  Deadline deadline = no_deadline;
  const CancelToken* cancel = nullptr;
  /// Called on the caller's thread every so often during a long run. It throws to stop the run.
  void (*poll_interrupt)() = nullptr;
  Profile* profile = nullptr;
  /// Empty, or an item for each output. The run writes to those that it can, and `fill_buffers` to the rest.
  std::span<const OutputBuffer> buffers;
  /// Whether arithmetic takes and gives subnormal numbers as zero.
  bool flushes_subnormals = false;
  /// For a Stream: the inputs that are its own memory.
  HeldStates* states = nullptr;
};

}  // namespace ferrule::runtime
