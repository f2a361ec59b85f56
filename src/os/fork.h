#pragma once

#include <mutex>

/// The child of a `fork` has only the thread that forked. What another thread had locked or half done stays that way.
namespace ferrule {

/// Makes `fork` wait for as long as it lives, so that a child never sees the middle of this work. They may nest.
///
/// The thread that forks may hold any lock of the program's, such as Python's GIL. So the work must be short, and must
/// not call a packed function, drop one, or wait for a thread that may yet make a ForkDelay.
///
/// The first use of a function's static variable holds a lock too, so a ForkDelay comes before one that is slow to
/// make.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// A scoped lock that no child inherits. The rules of ForkDelay apply while it is held.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkDelay delay_;
  std::scoped_lock<std::mutex> lock_;
};

/// A number that is greater in a child than in its parent, and never 0.
int fork_generation();

}  // namespace ferrule
