#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "os/cancellation.h"
#include "os/fork.h"

namespace ferrule {

/// A mutex that may be held for as long as a compile takes. Waiting for it can be cancelled. A fork need not wait for
/// it, since the child finds it free.
class CompileMutex {
 public:
  void lock() {
    while (holder_.exchange(fork_generation()) == fork_generation()) {
      cancellation_point();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  void unlock() { holder_ = 0; }

 private:
  std::atomic<int> holder_ = 0;  ///< The `fork_generation` of the process whose thread holds it.
};

}  // namespace ferrule
