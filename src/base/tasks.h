#pragma once

#include <atomic>
#include <future>
#include <utility>
#include <vector>

#include "base/function_ref.h"

namespace ferrule {

/// Calls `run(task, thread)` for each task in turn, on up to `threads` threads, of which the caller's is number 0.
/// After a task has thrown, no more are started. The caller's thread does `first` before it joins in, as one more task.
inline void for_each_task(
    size_t task_count, int threads, FunctionRef<void(size_t, int)> run, FunctionRef<void()> first = [] {}) {
  std::atomic<size_t> next = 0;
  const auto work = [&](int thread) {
    try {
      if (thread == 0) first();
      for (size_t task = next++; task < task_count; task = next++) run(task, thread);
    } catch (...) {
      next = task_count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int thread = 1; thread < threads && std::cmp_less(thread, task_count); ++thread) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  }
  work(0);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace ferrule
