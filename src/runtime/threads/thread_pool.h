#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/function_ref.h"

namespace ferrule::runtime {

inline constexpr int max_threads = 1024;

/// FERRULE_THREADS, or else the processors that this process may use.
int default_threads();

class Worker;

/// The calling thread, and workers that it borrows from the process's one pool to run parallel loops.
///
/// Workers are borrowed by the first loop that can use them and kept until `disband`, so a loop takes no lock. When
/// other teams hold the whole pool, a team makes do with fewer. A team of one never touches the pool.
class Team {
 public:
  /// Runs iterations [begin, end) as the team's `member`, where 0 is the caller. Returns false to stop the loop.
  /// It must not throw.
  using Body = FunctionRef<bool(int member, int64_t begin, int64_t end)>;

  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { disband(); }

  /// Each member starts on the same contiguous share every time, so it finds the data that it wrote in its own cache.
  /// One that finishes early takes work from the ends of the others' shares. Loops do not nest.
  void parallel_for(int64_t extent, Body body);

  /// Gives the workers back. The team can be used again.
  void disband();

 private:
  friend class Worker;

  /// What is left of a member's share, as two 32-bit counts of grains, on a cache line of its own.
  struct alignas(64) Share {
    std::atomic<uint64_t> range;
  };

  void work_as(int member);

  std::vector<Worker*> workers_;
  std::vector<Share> shares_;

  // The loop in progress.
  const Body* body_ = nullptr;
  int64_t extent_ = 0;
  int64_t grain_ = 1;
  int members_ = 1;
  std::atomic<bool> is_stopped_ = false;
};

}  // namespace ferrule::runtime
