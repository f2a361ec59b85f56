#pragma once

#include <optional>

#include "runtime/cuda/fault_record.h"
#include "runtime/cuda/graphs.h"
#include "runtime/cuda/staging.h"

namespace ferrule::cuda {

/// The work that one run gives the GPU, in order. Only `wait` hands it to the stream, so that whole stretches can be
/// replayed as graphs. All of it needs the context to be current.
class Queue {
 public:
  Queue();

  /// Errors of the work that is added from now on are blamed on this step.
  void enter_step(int64_t step) { step_ = step; }
  /// Work that uses such memory stays out of the graphs of the work around it.
  void note_callers_memory(const Tensor& tensor);
  /// All the work comes after what the legacy default stream has been given so far.
  void follow_legacy_stream();

  /// The sizes are positive.
  void launch(LoadedKernel kernel, const Extents& blocks, const Extents& threads, std::span<const int64_t> arguments);
  /// As "cuda.enqueue" promises.
  void call(ffi::Function function, std::vector<int64_t> arguments);
  void copy(std::byte* to, const std::byte* from, size_t bytes);
  /// `from` may change as soon as this returns.
  void upload(std::byte* to, const std::byte* from, size_t bytes);
  /// Overtakes the work that is queued, none of which may touch `to`. `from` must last until the next wait.
  void upload_ahead(std::byte* to, const std::byte* from, size_t bytes);
  /// `to` is filled by the end of the next wait.
  void download(std::byte* to, const std::byte* from, size_t bytes);
  /// Keeps something alive until the work added so far is done.
  void hold(std::shared_ptr<const void> owner) { held_.push_back(std::move(owner)); }

  /// Returns when all the work is done. If any has failed it throws, now and ever after.
  void wait();
  std::optional<int64_t> failed_step() const { return failed_step_; }
  /// Must end every run: it drops what is queued, and waits for what a failure has left in the stream.
  void reset() noexcept;

  Graphs& graphs() { return graphs_; }

 private:
  using Range = std::pair<Address, Address>;

  void add(const Transfer& transfer);
  /// Waits if much is queued, or if `staged_bytes` would not fit.
  void make_room(size_t staged_bytes = 0);
  void require_usable() const;
  bool points_to_callers_memory(std::span<const int64_t> numbers) const;
  void issue_all();
  void issue(std::span<const Command> stretch);
  void forget_work();

  Owned<Stream> stream_;
  Owned<Event> event_;
  FaultRecord fault_;
  Staging staging_;
  Graphs graphs_;

  // Since the last wait.
  std::pmr::monotonic_buffer_resource argument_memory_;  ///< So that a launch allocates nothing.
  std::vector<Command> commands_;
  std::vector<std::shared_ptr<const void>> held_;

  // Of this run.
  std::vector<Range> callers_memory_;  ///< Sorted.
  int64_t step_ = -1;
  bool is_waiting_ = false;  ///< Engines are called meanwhile.
  std::optional<Error> failure_;
  std::optional<int64_t> failed_step_;
};

}  // namespace ferrule::cuda
