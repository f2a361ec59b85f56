#include "runtime/cuda/context.h"

#include <atomic>
#include <mutex>

#include "target/gpu.h"

namespace ferrule::cuda {
namespace {

/// Held while waiting for the whole device, so that no capture starts meanwhile.
std::mutex waiting_mutex;
std::atomic<int> capture_count = 0;

/// Kept until the process ends, since making it again would take a good part of a second.
Context primary_context() {
  static const Context context = [] {
    Context retained = nullptr;
    driver().retain_primary_context(&retained, find_gpu().device);
    return retained;
  }();
  return context;
}

}  // namespace

CurrentContext::CurrentContext() : driver_(driver()) { driver_.push_context(primary_context()); }

CurrentContext::~CurrentContext() {
  Context popped = nullptr;
  driver_.pop_context.attempt(&popped);
}

void tidy_up(FunctionRef<void()> release) noexcept try {
  const CurrentContext context;
  release();
} catch (...) {  // NOLINT(bugprone-empty-catch): what cannot be released goes with the process.
}

bool try_to_wait_for_device() {
  const std::scoped_lock lock(waiting_mutex);
  return capture_count == 0 && driver().synchronize_context.attempt() == success;
}

CaptureNotice::CaptureNotice() {
  const std::scoped_lock lock(waiting_mutex);
  ++capture_count;
}

CaptureNotice::~CaptureNotice() { --capture_count; }

}  // namespace ferrule::cuda
