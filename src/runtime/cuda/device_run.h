#pragma once

#include "runtime/cuda/device_arena.h"
#include "runtime/cuda/device_code.h"

namespace ferrule::runtime {
class Run;
}

namespace ferrule::cuda {

/// The GPU's part of a Run: a stream, an arena, and the way of the inputs and outputs between the two sides.
class DeviceRun {
 public:
  /// One call of the entry function. The rest of this class is for use during one, and on its thread. However it ends,
  /// it leaves nothing in flight.
  class Turn {
   public:
    Turn(DeviceRun& run, std::span<const ffi::Any> inputs);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    CurrentContext context_;
    DeviceRun& run_;
    DeviceRun* outer_;
  };

  /// The context must be current. `limited` is the run's demand, if the device's memory counts in it.
  DeviceRun(runtime::Run& run, const runtime::Description& description, const DeviceCode& code,
            runtime::Demand* limited);
  /// The innermost whose turn it is on this thread, or null.
  static DeviceRun* current();

  Queue& queue() { return queue_; }
  const DeviceArena& arena() const { return arena_; }

  // These are the services of abi.h.
  const std::byte* input_on_host(size_t argument);
  const std::byte* input_on_device(size_t argument);
  std::byte* reserve(size_t slot, size_t bytes) { return arena_.reserve(first_value_slot() + slot, bytes); }
  std::byte* append(size_t slot, size_t count, const std::byte* item, size_t bytes);
  Tensor make_output(size_t output, DType dtype, std::vector<int64_t> shape);
  void launch(std::span<const int64_t> arguments);

  /// Memory for one command of an engine.
  std::byte* workspace(size_t bytes) { return arena_.reserve(workspace_slot(), bytes); }

  /// Waits for all the work, and leaves each output on the side where the caller gets it.
  void finish(std::span<ffi::Any> outputs);

 private:
  // The arena starts with a slot for each argument, one for each output, and the workspace.
  size_t output_slot(size_t output) const { return description_.arguments.size() + output; }
  size_t workspace_slot() const { return output_slot(description_.outputs.size()); }
  size_t first_value_slot() const { return workspace_slot() + 1; }

  void start(std::span<const ffi::Any> inputs);
  const Tensor& input(size_t argument) const { return inputs_[description_.arguments.at(argument)].tensor(); }
  Tensor on_callers_side(size_t output, const Tensor& tensor);

  runtime::Run& run_;
  const runtime::Description& description_;
  const DeviceCode& code_;
  runtime::Demand* limited_;
  Queue queue_;
  DeviceArena arena_;

  std::span<const ffi::Any> inputs_;
  bool returns_on_device_ = false;
  // For each argument, once it has been copied to that side.
  std::vector<Tensor> host_copies_;
  std::vector<std::byte*> device_copies_;
};

}  // namespace ferrule::cuda
