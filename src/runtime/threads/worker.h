#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace ferrule::runtime {

class Team;

/// A thread of the pool. It spins for a while after each job, so the next one starts at once, and then sleeps.
class Worker {
 public:
  /// Starts the thread, which lives as long as the process does.
  Worker();

  /// Asks the worker to help with the team's current loop.
  void invite(Team& team, int member);
  /// Returns once the worker is out of that loop. One that has not yet turned up is not waited for.
  void dismiss();

 private:
  enum class State : uint8_t { Idle, Asleep, Invited, Working };

  [[noreturn]] void serve();
  void await_invitation();
  void keep_clear_of_caller();

  alignas(64) std::atomic<State> state_ = State::Idle;
  Team* team_ = nullptr;
  int member_ = 0;
  std::atomic<int> callers_processor_ = -1;

  alignas(64) std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  std::chrono::steady_clock::time_point last_move_;
};

}  // namespace ferrule::runtime
