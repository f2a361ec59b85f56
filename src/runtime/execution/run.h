#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "base/error.h"
#include "runtime/abi.h"
#include "runtime/artifact.h"
#include "runtime/execution/library_calls.h"
#include "runtime/execution/stopping.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/output_buffers.h"
#include "runtime/memory/output_memory.h"
#include "runtime/settings.h"
#include "runtime/state/state.h"
#include "runtime/threads/thread_pool.h"

namespace ferrule::cuda {
class DeviceRun;
}

namespace ferrule::runtime {

class Run;

/// The Context that generated code is handed. Each thread of a run has its own.
struct alignas(64) ThreadContext : abi::Context {
  Run* run = nullptr;
  Block scratch;
  SliceLength slice;
  int64_t sliced_loop = 0;  ///< The number of the parallel loop that `slice` is for.
  bool is_in_parallel_loop = false;

  static ThreadContext& of(abi::Context* context) { return *static_cast<ThreadContext*>(context); }
};

/// The state of one call of an entry function, which the services work on. It is used again for later calls, so that
/// they find their memory ready.
class Run {
 public:
  Run(const Description& description, SharedState& shared, Settings settings);
  ~Run();

  /// Returns the outputs, or throws what went wrong. `inputs` have been checked.
  std::vector<ffi::Any> execute(abi::Entry entry, std::span<const ffi::Any> inputs, const void* const* weights,
                                const RunOptions& options = {});

  /// Of the last call: the size of its inputs, the memory that it asked for, and the memory that is left from it.
  int64_t input_bytes() const { return input_bytes_; }
  int64_t needed_bytes() const { return needed_bytes_; }
  int64_t kept_bytes() const { return kept_bytes_; }

  /// For the entry function's own thread.
  Arena& arena() { return arena_; }
  cuda::DeviceRun& device();
  LibraryCalls& calls() { return calls_; }
  SharedState& shared() { return shared_; }
  void enter_step(int64_t step);
  OutputMemory& output_memory(int64_t index) { return output_memory_.at(index); }
  void expect_output(int64_t index, int64_t bytes) { buffers_.expect(index, bytes); }
  /// Returns where its elements go.
  const std::byte* make_output(int64_t index, DType dtype, std::vector<int64_t> shape);
  /// Where the past and the result of one of the description's updates lie.
  struct OpenedState {
    const std::byte* result;
    const std::byte* past;
    int64_t capacity;
  };
  OpenedState open_state(int64_t number, std::vector<int64_t> shape);
  /// Call it before writing over the past.
  void save(std::span<std::byte> memory);
  const ffi::Any& output(int64_t index) const { return outputs_.at(index); }
  void set_output(int64_t index, ffi::Any value) { outputs_.at(index) = std::move(value); }
  /// What keeps the slot, input or output around `address` in memory, or null.
  std::shared_ptr<const void> owner_of(const std::byte* address) const;
  void check_for_stop() { watcher_.check(true); }
  void release_last_call();
  void hold_last_call();

  /// For any thread of the run.
  abi::Status parallel_for(ThreadContext& caller, abi::Task task, const void* closure, int64_t extent);
  int64_t threads() const { return std::ssize(contexts_); }
  Demand& demand() { return demand_; }
  /// Memory that a packed function takes. It counts until the next call, or for as long as the run holds on to it.
  void claim_for_call(int64_t bytes);
  void check_for_stop(const ThreadContext& context);
  /// Keeps the first failure, and returns the status to hand back to generated code.
  abi::Status fail(const Error& error);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t no_step = -1;

  struct Loop {
    abi::Task task;
    const void* closure;
    int64_t extent;
    int64_t number;
  };

  void pass_input(const Port& port, const ffi::Any& value);
  abi::Status call(abi::Entry entry, const void* const* weights);
  void collect_garbage();
  void complete_outputs();
  abi::Status run_in_slices(ThreadContext& context, const Loop& loop, int64_t begin, int64_t end);
  void close_accounts();
  Error attributed(const Error& error, int64_t step) const;

  const Description& description_;
  SharedState& shared_;
  Settings settings_;
  Demand demand_;
  Arena arena_;
  std::vector<OutputMemory> output_memory_;
  OutputBuffers buffers_;
  LibraryCalls calls_;
  Team team_;
  std::vector<ThreadContext> contexts_;
  std::unique_ptr<cuda::DeviceRun> device_;

  StopWatcher watcher_;
  std::span<const ffi::Any> inputs_;
  std::vector<int64_t> arguments_;
  std::vector<ffi::Any> outputs_;
  HeldStates* states_ = nullptr;
  Journal journal_;  ///< For the caller's buffers. A stream has its own.
  int64_t loop_count_ = 0;
  int64_t step_ = no_step;
  Profile* profile_ = nullptr;
  bool flushes_subnormals_ = false;
  std::atomic<bool> has_failed_ = false;
  std::optional<Error> failure_;

  std::atomic<int64_t> call_bytes_ = 0;
  int64_t held_bytes_ = 0;       ///< The part of the demand that is for handles and strings.
  int64_t surviving_bytes_ = 0;  ///< What that was after the last collection.
  int64_t input_bytes_ = 0;
  int64_t needed_bytes_ = 0;
  int64_t kept_bytes_ = 0;
};

/// Of the tensors among some values, those in lists included.
int64_t bytes_in(std::span<const ffi::Any> values);

}  // namespace ferrule::runtime
