#pragma once

#include <memory>

#include "base/function_ref.h"
#include "os/cuda_driver.h"

namespace ferrule::cuda {

/// Makes the GPU's primary context current on this thread for as long as it lives. CUDA's runtime, and so PyTorch, use
/// that context too, which is what lets them share memory with Ferrule.
class CurrentContext {
 public:
  CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  const Driver& driver_;
};

/// For destructors: calls `release` in that context, unless the driver is gone, as it is at exit and after fork.
void tidy_up(FunctionRef<void()> release) noexcept;

/// A handle of the driver's, which any thread may drop.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <typename Handle>
Owned<Handle> owned(Handle handle, const Call<Handle>& destroy) {
  return {handle, [&destroy](Handle unwanted) { tidy_up([&] { destroy(unwanted); }); }};
}

/// Waits for every stream of the context, those of other libraries included. It would spoil a capture, so during one
/// it returns false instead.
bool try_to_wait_for_device();

/// Says that a stream is capturing, for as long as it lives.
class CaptureNotice {
 public:
  CaptureNotice();
  CaptureNotice(const CaptureNotice&) = delete;
  CaptureNotice& operator=(const CaptureNotice&) = delete;
  ~CaptureNotice();
};

}  // namespace ferrule::cuda
