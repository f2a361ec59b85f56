#pragma once

#include "ffi/any.h"

/// Moving numeric tensors between the host and the GPU. Called from a packed function in the middle of a run, these
/// come after all that the run has queued. So does a run of another Executable.
namespace ferrule::cuda {

bool is_on_device(const ffi::Any& value);

/// The tensor itself if it is on that side, or else a complete copy.
Tensor to_device(const Tensor& tensor);
Tensor to_host(const Tensor& tensor);
/// The same for a value of any kind, and for the items of a list.
ffi::Any on_host(const ffi::Any& value);

/// Copies the elements of `from` over those of `to`, which has as many bytes. Each may be on either side.
void copy_into(const Tensor& to, const Tensor& from);

/// Returns when the run that is calling, if there is one, has nothing left to do on the GPU.
void wait_for_calling_run();

}  // namespace ferrule::cuda
