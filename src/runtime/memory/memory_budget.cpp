#include "runtime/memory/memory_budget.h"

#include "base/error.h"
#include "os/fork.h"
#include "os/resources.h"

namespace ferrule::runtime {

const std::shared_ptr<MemoryBudget>& MemoryBudget::of_machine() {
  // Never destroyed: a thread may still be running a model at exit.
  const ForkDelay delay;
  static const auto* const budget =
      new std::shared_ptr(std::make_shared<MemoryBudget>(usable_memory(), "the memory of this machine"));
  return *budget;
}

void MemoryBudget::take(int64_t bytes, int64_t run_bytes) {
  if (run_bytes > limit_) {
    throw resource_error("the run needs at least {} bytes, and {} is {}", run_bytes, name_, limit_)
        .with_help("give it smaller inputs, or more memory");
  }
  forget_parents_runs();
  int64_t before = in_use_;
  do {
    if (const int64_t held = held_; bytes > limit_ - held - before) {
      throw resource_error("the run needs at least {} bytes, {}other runs hold {}, and {} is {}", run_bytes,
                           held > 0 ? "streams and " : "", held + before + bytes - run_bytes, name_, limit_)
          .with_help(held > 0 ? "reset or drop some streams" : "try again when they have finished");
    }
  } while (!in_use_.compare_exchange_weak(before, before + bytes));
  make_room();
}

void MemoryBudget::hold(int64_t bytes) {
  forget_parents_runs();
  if (const int64_t others = held_.fetch_add(bytes) + in_use_; bytes > limit_ - others) {
    let_go(bytes);
    throw resource_error("the stream needs {} more bytes, streams and runs hold {}, and {} is {}", bytes, others, name_,
                         limit_)
        .with_help("reset or drop some streams");
  }
  make_room();
}

void MemoryBudget::keep(int64_t bytes) {
  if (bytes != 0) kept_ += bytes;
  if (bytes > 0) make_room();
}

void MemoryBudget::forget_parents_runs() {
  if (generation_ == fork_generation()) return;
  const ForkSafeLock lock(keepers_mutex_);
  if (generation_ != fork_generation()) in_use_ = 0;
  generation_ = fork_generation();
}

void MemoryBudget::make_room() {
  if (kept_ > limit_ - held_ - in_use_) free_kept();
}

void MemoryBudget::free_kept() {
  const ForkSafeLock lock(keepers_mutex_);
  for (const auto& [keeper, free_all] : keepers_) free_all();
}

void MemoryBudget::add_keeper(const void* keeper, std::function<void()> free_all) {
  const ForkSafeLock lock(keepers_mutex_);
  keepers_.emplace(keeper, std::move(free_all));
}

void MemoryBudget::remove_keeper(const void* keeper) {
  const ForkSafeLock lock(keepers_mutex_);
  keepers_.erase(keeper);
}

void Demand::add(int64_t bytes) {
  const int64_t before = bytes_.fetch_add(bytes, std::memory_order_relaxed);
  const int64_t charge = budget_.charge_for(before + bytes) - budget_.charge_for(before);
  if (charge == 0) return;
  if (charge > 0) {
    budget_.take(charge, before + bytes);
  } else {
    budget_.give_back(-charge);
  }
  charged_ += charge;
}

void Demand::clear() {
  if (charged_ != 0) budget_.give_back(charged_.exchange(0));
  bytes_.store(0, std::memory_order_relaxed);
}

}  // namespace ferrule::runtime
