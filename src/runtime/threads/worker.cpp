#include "runtime/threads/worker.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "os/float_mode.h"
#include "os/resources.h"
#include "runtime/threads/thread_pool.h"

namespace ferrule::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Long enough to bridge the serial steps of a run and the gap between two runs.
constexpr Clock::duration spin_before_sleeping = 500us;
/// After this the awaited thread may be waiting for the very processor that is spinning.
constexpr Clock::duration spin_before_yielding = 50us;
/// Where all processors are busy, moving gains nothing, and must cost next to nothing.
constexpr Clock::duration time_between_moves = 2ms;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Returns whether `is_done` came true in time.
template <typename Condition>
bool spin_until(const Condition& is_done, Clock::duration patience) {
  const auto spin_briefly = [&] {
    for (int i = 0; i < 64; ++i) {
      if (is_done()) return true;
      relax();
    }
    return false;
  };
  if (spin_briefly()) return true;
  for (const Clock::time_point start = Clock::now(); !spin_briefly();) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > patience) return false;
    if (waited > spin_before_yielding) std::this_thread::yield();
  }
  return true;
}

}  // namespace

Worker::Worker() {
  try {
    std::thread([this] { serve(); }).detach();
  } catch (const std::system_error& failure) {
    throw resource_error("cannot start a thread: {}", failure.what()).with_help("load the model with fewer threads");
  }
}

void Worker::invite(Team& team, int member) {
  team_ = &team;
  member_ = member;
  callers_processor_.store(current_processor(), std::memory_order_relaxed);
  if (state_.exchange(State::Invited) == State::Asleep) {
    const std::scoped_lock lock(sleep_mutex_);
    alarm_.notify_one();
  }
}

void Worker::dismiss() {
  State expected = State::Invited;
  if (state_.compare_exchange_strong(expected, State::Idle)) return;
  spin_until([&] { return state_.load(std::memory_order_acquire) != State::Working; }, Clock::duration::max());
}

void Worker::serve() {
  const DefaultFloatMode float_mode;
  while (true) {
    await_invitation();
    State expected = State::Invited;
    if (!state_.compare_exchange_strong(expected, State::Working)) continue;
    team_->work_as(member_);
    state_.store(State::Idle, std::memory_order_release);
  }
}

void Worker::await_invitation() {
  const auto is_invited = [&] {
    keep_clear_of_caller();
    return state_.load(std::memory_order_relaxed) == State::Invited;
  };
  if (spin_until(is_invited, spin_before_sleeping)) return;
  std::unique_lock lock(sleep_mutex_);
  State expected = State::Idle;
  if (state_.compare_exchange_strong(expected, State::Asleep))
    alarm_.wait(lock, [&] { return state_ != State::Asleep; });
  lock.unlock();
  keep_clear_of_caller();
}

/// The system may wake a thread on the processor of its waker, above all in a virtual machine, and leave the two to
/// take turns there for tens of milliseconds while another processor idles.
void Worker::keep_clear_of_caller() {
  const int processor = current_processor();
  if (processor != callers_processor_.load(std::memory_order_relaxed)) return;
  const Clock::time_point now = Clock::now();
  if (now - last_move_ < time_between_moves) return;
  last_move_ = now;
  leave_processor(processor);
}

}  // namespace ferrule::runtime
