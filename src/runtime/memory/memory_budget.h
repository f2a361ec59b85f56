#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace ferrule::runtime {

/// A limit on the memory that runs and streams ask for together. What finished runs keep gives way to them.
class MemoryBudget {
 public:
  /// Errors call the limit by `name`, a literal.
  MemoryBudget(int64_t limit, std::string_view name) : limit_(limit), name_(name) {}
  /// Shared by the models that have no limit of their own. The system would grant more, and then kill the process.
  static const std::shared_ptr<MemoryBudget>& of_machine();

  int64_t limit() const { return limit_; }
  /// What the budget is charged for one run's `bytes`. A sliver is free, so small runs do not contend for the counters.
  int64_t charge_for(int64_t bytes) const { return bytes > limit_ / 4096 ? bytes : 0; }

  /// For a run whose total becomes `run_bytes`. Throws a resource error, and takes nothing, if there is no room.
  void take(int64_t bytes, int64_t run_bytes);
  void give_back(int64_t bytes) { in_use_ -= bytes; }

  /// The same for a stream's state, which outlasts runs.
  void hold(int64_t bytes);
  void let_go(int64_t bytes) { held_ -= bytes; }

  /// Notes a change, either way, in what finished runs keep.
  void keep(int64_t bytes);
  /// `free_all` is called when kept memory must go. It must not use this budget but to `keep` less.
  void add_keeper(const void* keeper, std::function<void()> free_all);
  void remove_keeper(const void* keeper);
  /// Has every keeper give up what it keeps.
  void free_kept();

 private:
  /// The runs that were under way at a fork never end in the child.
  void forget_parents_runs();
  void make_room();

  int64_t limit_;
  std::string_view name_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int> generation_ = 0;  ///< The `fork_generation` that `in_use_` is about.
  std::atomic<int64_t> held_ = 0;
  std::atomic<int64_t> kept_ = 0;
  std::mutex keepers_mutex_;
  std::map<const void*, std::function<void()>> keepers_;
};

/// The memory that one run has asked for. It counts requests, not blocks, so it does not depend on earlier runs.
class Demand {
 public:
  explicit Demand(MemoryBudget& budget) : budget_(budget) {}
  ~Demand() { clear(); }

  /// Call it before allocating. Any thread of the run may. A negative number gives memory back.
  void add(int64_t bytes);
  int64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  void clear();

 private:
  MemoryBudget& budget_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> charged_ = 0;
};

}  // namespace ferrule::runtime
