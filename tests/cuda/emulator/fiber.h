#pragma once

#include <csetjmp>

namespace ferrule::emulator {

/// A function on a stack of its own, which can stop half way and be continued. Only making one takes system calls.
class Fiber {
 public:
  /// Runs `body` again and again, suspending itself each time that it returns. `body` must not throw.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs it until it suspends itself.
  void resume();
  /// For the fiber itself to call.
  void suspend();

 private:
  static void start();

  void (*body_)();
  char* stack_;
  std::jmp_buf own_place_;
};

}  // namespace ferrule::emulator
