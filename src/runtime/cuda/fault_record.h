#pragma once

#include <memory>

#include "os/cuda_driver.h"
#include "runtime/abi.h"

namespace ferrule::cuda {

/// Where a run's kernels report a failed check. It is pinned memory of the host, which the device reaches at the same
/// address, so a run that does not fail copies nothing. The device's atomic operations there are atomic among its own
/// threads, and the host looks only while the stream is idle.
class FaultRecord {
 public:
  FaultRecord();

  int64_t address() const { return reinterpret_cast<int64_t>(memory_.get()); }
  bool is_filled() const { return fault_->kind != 0; }
  int64_t step() const { return fault_->step; }
  /// The stream fetches the message from the device.
  Error error(Stream stream) const;

 private:
  std::shared_ptr<std::byte> memory_;
  const abi::DeviceFault* fault_;
};

}  // namespace ferrule::cuda
