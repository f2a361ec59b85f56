#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "base/error.h"
#include "runtime/abi.h"
#include "runtime/arena.h"
#include "runtime/artifact.h"
#include "runtime/library_calls.h"
#include "runtime/output_memory.h"
#include "runtime/profile.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime {

class Run;

/// The Context that generated code is handed. Each thread of a run has its own.
struct alignas(64) ThreadContext : abi::Context {
  Run* run = nullptr;
  Block scratch;
  bool is_in_parallel_loop = false;

  static ThreadContext& of(abi::Context* context) { return *static_cast<ThreadContext*>(context); }
};

/// The state of one call of an entry function, which the services work on. It is used again for later calls, so that
/// they find their memory ready.
class Run {
 public:
  Run(const Description& description, SharedState& shared, int threads);

  /// Returns the outputs, or throws what went wrong. `inputs` have been checked.
  std::vector<ffi::Any> execute(abi::Entry entry, std::span<const ffi::Any> inputs, const void* const* weights,
                                Profile* profile);

  /// For the entry function's own thread.
  Arena& arena() { return arena_; }
  LibraryCalls& calls() { return calls_; }
  SharedState& shared() { return shared_; }
  void enter_step(int64_t step);
  OutputMemory& output_memory(int64_t index) { return output_memory_.at(index); }
  const ffi::Any& output(int64_t index) const { return outputs_.at(index); }
  void set_output(int64_t index, ffi::Any value) { outputs_.at(index) = std::move(value); }

  /// For any thread of the run.
  abi::Status parallel_for(ThreadContext& caller, abi::Task task, const void* closure, int64_t extent);
  /// Keeps the first failure, and returns the status to hand back to generated code.
  abi::Status fail(const Error& error);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t no_step = -1;

  void pass_input(const Port& port, const ffi::Any& value);
  Error attributed(const Error& error, int64_t step) const;

  const Description& description_;
  SharedState& shared_;
  Arena arena_;
  std::vector<OutputMemory> output_memory_;
  LibraryCalls calls_;
  Team team_;
  std::vector<ThreadContext> contexts_;

  std::vector<int64_t> arguments_;
  std::vector<ffi::Any> outputs_;
  int64_t step_ = no_step;
  Profile* profile_ = nullptr;
  std::atomic<bool> has_failed_ = false;
  std::optional<Error> failure_;
};

}  // namespace ferrule::runtime
