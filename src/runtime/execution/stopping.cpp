#include "runtime/execution/stopping.h"

#include <ctime>

#include "base/error.h"
#include "os/cancellation.h"

namespace ferrule::runtime {
namespace {

/// Prompt to a person, and rare enough that a poll may wait for a lock.
constexpr std::chrono::milliseconds poll_interval{100};

bool can_be_stopped(const RunOptions& options) {
  return options.deadline != no_deadline || options.cancel != nullptr || options.poll_interrupt != nullptr;
}

}  // namespace

Deadline coarse_now() {
  timespec now = {};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Deadline(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

void StopWatcher::start(const RunOptions& options) {
  options_ = options;
  // A compile runs code of its own, to fold constants or to measure it.
  if (options.poll_interrupt == nullptr && is_cancellable()) options_.poll_interrupt = cancellation_point;
  is_watching_ = can_be_stopped(options_);
  if (!is_watching_) return;
  const Deadline now = options.deadline == no_deadline ? coarse_now() : Deadline::clock::now();
  next_poll_ = options_.poll_interrupt == nullptr ? no_deadline : now + poll_interval;
  check_at(now);
}

void StopWatcher::check(bool is_caller) {
  if (!is_watching_) return;
  const Deadline now = coarse_now();
  check_at(now);
  if (!is_caller || now < next_poll_) return;
  options_.poll_interrupt();
  next_poll_ = coarse_now() + poll_interval;
}

void StopWatcher::check_at(Deadline now) const {
  if (options_.cancel != nullptr && options_.cancel->is_cancelled()) {
    throw Error(ErrorKind::Cancelled, "the run was cancelled");
  }
  if (now >= options_.deadline) throw Error(ErrorKind::Cancelled, "the run was stopped by its timeout");
}

void run_stoppably(const RunOptions& options, FunctionRef<void()> work) {
  if (!can_be_stopped(options)) return work();
  StopWatcher watcher;
  watcher.start(options);
  run_cancellably([&] { watcher.check(true); }, work);
}

}  // namespace ferrule::runtime
