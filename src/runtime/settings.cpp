#include "runtime/settings.h"

#include "base/error.h"
#include "runtime/memory/memory_budget.h"
#include "runtime/threads/thread_pool.h"

namespace ferrule::runtime {

Settings::Settings(int threads, std::optional<int64_t> memory_limit) : threads_(threads) {
  if (threads < 1 || threads > max_threads) {
    throw input_error("threads must be from 1 to {}, and is {}", max_threads, threads);
  }
  if (memory_limit && *memory_limit < 1) {
    throw input_error("memory_limit must be at least 1 byte, and is {}", *memory_limit);
  }
  budget_ = memory_limit ? std::make_shared<MemoryBudget>(*memory_limit, "memory_limit") : MemoryBudget::of_machine();
}

Deadline deadline_after(double seconds) {
  constexpr double as_good_as_never = 1e9;  // Much more would overflow the clock.
  if (!(seconds >= 0)) throw input_error("timeout must be 0 or more seconds, and is {}", seconds);
  if (seconds > as_good_as_never) return no_deadline;
  return Deadline::clock::now() + std::chrono::ceil<Deadline::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace ferrule::runtime
