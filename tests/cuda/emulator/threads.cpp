#include "threads.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "failure.h"
#include "fiber.h"

namespace ferrule::emulator {
namespace {

constexpr int warp_size = 32;

// Only one block runs at a time, so all share these. They outlive static objects, whose destructors may run kernels.
std::deque<Fiber>& fibers = *new std::deque<Fiber>;
Threads* running = nullptr;

}  // namespace

void Threads::run_in_turn(Body body, bool is_backwards) {
  const int count = static_cast<int>(threads_.size());
  for (int i = 0; i < count; ++i) {
    current_ = is_backwards ? count - 1 - i : i;
    body();
  }
}

void Threads::run_together(Body body, bool is_backwards, FunctionRef<void()> after_barrier) {
  while (fibers.size() < threads_.size()) fibers.emplace_back(run_current);
  running = this;
  body_ = &body;
  std::ranges::fill(threads_, Thread());
  const int count = static_cast<int>(threads_.size());
  const int warps = (count + warp_size - 1) / warp_size;
  try {
    while (true) {
      for (int i = 0; i < warps; ++i) run_warp((is_backwards ? warps - 1 - i : i) * warp_size, is_backwards);
      if (!release(State::AtBarrier, 0, count)) return;
      after_barrier();
    }
  } catch (const Failure&) {
    abandon();
    throw;
  }
}

void Threads::run_current() {
  const bool has_finished = (*running->body_)();
  running->threads_[running->current_].state = has_finished ? State::Finished : State::Failed;
}

void Threads::resume(int thread) {
  current_ = thread;
  fibers[thread].resume();
}

void Threads::run_warp(int first, bool is_backwards) {
  const int end = std::min(first + warp_size, static_cast<int>(threads_.size()));
  while (true) {
    for (int i = first; i < end; ++i) {
      const int thread = is_backwards ? first + end - 1 - i : i;
      if (threads_[thread].state == State::Ready) resume(thread);
    }
    const auto is_shuffling = [](const Thread& thread) { return thread.state == State::AtShuffle; };
    if (end - first < warp_size && std::any_of(threads_.begin() + first, threads_.end(), is_shuffling)) {
      throw failure(Result::LaunchFailed, "a warp of only {} threads shuffles", end - first);
    }
    if (!release(State::AtShuffle, first, end)) return;
    exchange_in_warp(first);
  }
}

void Threads::exchange_in_warp(int first) {
  const std::span warp = std::span(threads_).subspan(first, warp_size);
  std::array<ProductShare, warp_size> shares;
  for (int i = 0; i < warp_size; ++i) {
    warp[i].taken = warp[warp[i].lane & (warp_size - 1)].given;
    shares[i] = std::exchange(warp[i].share, {});
  }
  // A thread that has failed has no share.
  if (std::ranges::count(shares, nullptr, &ProductShare::numbers) == 0) multiply_on_tensor_cores(shares);
}

bool Threads::release(State state, int first, int end) {
  int waiter = first;
  while (waiter < end && threads_[waiter].state != state) ++waiter;
  if (waiter == end) return false;
  const auto doing = [](const Thread& thread) {
    if (thread.state == State::Finished) return std::string("has finished");
    return fmt::format("waits at {} {}", thread.state == State::AtBarrier ? "barrier" : "shuffle", thread.place);
  };
  for (int i = first; i < end; ++i) {
    const Thread& other = threads_[i];
    if (other.state == State::Failed || (other.state == state && other.place == threads_[waiter].place)) continue;
    throw failure(Result::LaunchFailed, "thread {} {}, but thread {} {}", waiter, doing(threads_[waiter]), i,
                  doing(other));
  }
  for (int i = first; i < end; ++i) {
    if (threads_[i].state == state) threads_[i].state = State::Ready;
  }
  return true;
}

/// Leaves every fiber free for the next block.
void Threads::abandon() {
  is_abandoned_ = true;
  for (int i = 0; i < std::ssize(threads_); ++i) {
    const Thread& thread = threads_[i];
    const bool has_begun = thread.place != 0;
    if (has_begun && thread.state != State::Finished && thread.state != State::Failed) resume(i);
  }
}

bool Threads::wait(State state, int64_t place) {
  threads_[current_].state = state;
  threads_[current_].place = place;
  fibers[current_].suspend();
  return !is_abandoned_;
}

bool Threads::wait_at_barrier(int64_t barrier) { return wait(State::AtBarrier, barrier); }

bool Threads::shuffle(int64_t shuffle, int64_t lane, int64_t& value) {
  Thread& self = threads_[current_];
  self.lane = lane;
  self.given = value;
  const bool may_go_on = wait(State::AtShuffle, shuffle);
  value = self.taken;
  return may_go_on;
}

bool Threads::multiply(int64_t shuffle, const ProductShare& share) {
  threads_[current_].share = share;
  return wait(State::AtShuffle, shuffle);
}

}  // namespace ferrule::emulator
