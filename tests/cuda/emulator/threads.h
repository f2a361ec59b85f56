#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.h"
#include "tensor_cores.h"

namespace ferrule::emulator {

/// Runs the threads of a block one at a time, each until it has to wait for others.
class Threads {
 public:
  /// Returns whether the thread ran to its end. Nothing waits for one that did not.
  using Body = FunctionRef<bool()>;

  explicit Threads(int count) : threads_(count) {}

  /// For threads that never wait.
  void run_in_turn(Body body, bool is_backwards);
  /// Throws if some would wait for ever. `after_barrier` is called each time that they all pass one.
  void run_together(Body body, bool is_backwards, FunctionRef<void()> after_barrier);

  int current() const { return current_; }
  // For the current thread to call. Each returns false if the thread must return at once.
  bool wait_at_barrier(int64_t barrier);
  bool shuffle(int64_t shuffle, int64_t lane, int64_t& value);
  /// A product counts as a shuffle, since the same threads must meet for it.
  bool multiply(int64_t shuffle, const ProductShare& share);

 private:
  enum class State : uint8_t { Ready, AtBarrier, AtShuffle, Finished, Failed };

  struct Thread {
    State state = State::Ready;
    int64_t place = 0;  ///< Which barrier or shuffle.
    int64_t lane = 0;
    int64_t given = 0;
    int64_t taken = 0;
    ProductShare share;  ///< Empty at a real shuffle.
  };

  static void run_current();
  bool wait(State state, int64_t place);
  void resume(int thread);
  void run_warp(int first, bool is_backwards);
  void exchange_in_warp(int first);
  /// Whether any of these threads is in `state`. If so, all must be at the same place, and are made ready.
  bool release(State state, int first, int end);
  void abandon();

  std::vector<Thread> threads_;
  const Body* body_ = nullptr;
  int current_ = 0;
  bool is_abandoned_ = false;
};

}  // namespace ferrule::emulator
