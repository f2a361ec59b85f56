#pragma once

#include <cstdint>

#include "base/function_ref.h"

/// What a packed function may ask of the run that is calling it. When no run is, these do nothing.
namespace ferrule::runtime {

struct ThreadContext;

/// Makes the run of `context` the calling run of this thread, for as long as it lives.
class CallingRun {
 public:
  explicit CallingRun(ThreadContext& context);
  CallingRun(const CallingRun&) = delete;
  CallingRun& operator=(const CallingRun&) = delete;
  ~CallingRun();

 private:
  ThreadContext* outer_;
};

/// Throws if the run has been told to stop.
void check_for_stop();

/// Call it before allocating `count` items. Throws a resource error if they would take the run past its memory limit.
void claim_memory(int64_t count, int64_t item_bytes = 1);

/// Covers [0, count) with calls of `body(begin, end)`, on the run's threads if the items are worth sharing. `work` is
/// what one item takes, in the units of Progress. Each call may use `scratch_bytes`, which are claimed for it.
void share_among_threads(int64_t count, int64_t work, int64_t scratch_bytes, FunctionRef<void(int64_t, int64_t)> body);

/// Lets a long loop be stopped, at next to no cost.
class Progress {
 public:
  /// A unit of work is a few nanoseconds' worth.
  void add(int64_t work = 1) {
    if ((until_check_ -= work) > 0) return;
    until_check_ = work_between_checks;
    check_for_stop();
  }

  /// The same function, with each call counted. It suits the comparison of a sort.
  auto counting(auto function) {
    return [this, function](const auto&... arguments) {
      add();
      return function(arguments...);
    };
  }

 private:
  static constexpr int64_t work_between_checks = 1 << 14;

  int64_t until_check_ = work_between_checks;
};

}  // namespace ferrule::runtime
