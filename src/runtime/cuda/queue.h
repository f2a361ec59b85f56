#pragma once

#include <optional>

#include "runtime/abi.h"
#include "runtime/cuda/graphs.h"
#include "runtime/cuda/staging.h"

namespace ferrule::cuda {

/// The work that one run gives the GPU, in order. It is held back until something waits for it, so that whole
/// stretches can be replayed as graphs. All of it needs the context to be current.
class Queue {
 public:
  Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { reset(); }

  /// Errors of the work that is added from now on are blamed on this step.
  void enter_step(int64_t step) { step_ = step; }
  /// `sizes` are those of the grid and then of a block.
  void launch(Kernel kernel, std::span<const int64_t, 6> sizes, std::span<const int64_t> arguments);
  /// As "cuda.enqueue" promises.
  void call(const ffi::Function& function, std::span<const int64_t> arguments);
  void copy(std::byte* to, const std::byte* from, size_t bytes);
  /// `from` may change as soon as this returns.
  void upload(std::byte* to, const std::byte* from, size_t bytes);
  /// Overtakes the work that is held back, none of which may touch `to`. `from` must last until the next wait.
  void upload_ahead(std::byte* to, const std::byte* from, size_t bytes);
  /// `to` is filled by the end of the next wait.
  void download(std::byte* to, const std::byte* from, size_t bytes);
  /// What is added from now on comes after all that the legacy default stream has been given.
  void follow_legacy_stream();

  /// Returns when all the work is done. If any has failed it throws, now and ever after.
  void wait();
  std::optional<int64_t> failed_step() const { return failed_step_; }
  /// For the end of a run: drops what is held back, and waits for the rest.
  void reset() noexcept;

  /// Keeps something alive until the work added so far is done.
  void hold(std::shared_ptr<const void> owner) { held_.push_back(std::move(owner)); }
  /// Such memory is elsewhere in each run, so work that touches it stays out of graphs.
  void note_callers_memory(const Tensor& tensor);
  /// Until the next reset.
  void do_without_graphs() { may_use_graphs_ = false; }
  void forget_graphs() { graphs_.clear(); }

 private:
  using Range = std::pair<Address, Address>;

  void add(Command::Kind kind, std::initializer_list<int64_t> head, std::span<const int64_t> tail = {},
           ffi::Function function = {});
  void add_transfer(Command::Kind kind, const void* to, const void* from, size_t bytes);
  /// Waits if much is held back, or if `staged_bytes` and a DeviceFault would not fit.
  void make_room(size_t staged_bytes = 0);
  bool is_callers(Address address) const;
  void require_usable() const;
  void flush();
  void issue_stretch(std::span<const Command> stretch);
  Error error_in(const abi::DeviceFault& fault) const;
  void forget_work();

  Owned<Stream> stream_;
  Owned<Event> event_;
  DeviceMemory fault_;
  Staging staging_;
  Graphs graphs_;

  std::vector<Command> commands_;
  size_t flushed_count_ = 0;
  std::vector<int64_t> numbers_;  ///< For each command its kind, its count, and then its own.
  std::vector<std::shared_ptr<const void>> held_;
  std::vector<Range> callers_memory_;  ///< Sorted.
  int64_t step_ = -1;
  bool may_use_graphs_ = true;
  bool is_flushing_ = false;
  bool is_stream_busy_ = false;
  bool has_launched_ = false;
  std::optional<Error> failure_;
  std::optional<int64_t> failed_step_;
};

}  // namespace ferrule::cuda
