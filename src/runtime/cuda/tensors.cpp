#include "runtime/cuda/tensors.h"

#include "runtime/cuda/device_run.h"

namespace ferrule::cuda {
namespace {

/// At least one of the two is on the device.
void copy_now(const Tensor& to, const Tensor& from) {
  if (from.bytes() == 0) return;
  const CurrentContext context;
  if (to.side() == Side::Host) {
    driver().copy_to_host(to.mutable_data(), address_of(from.data()), from.bytes(), legacy_stream());
  } else if (from.side() == Side::Host) {
    driver().copy_to_device(address_of(to.data()), from.data(), from.bytes(), legacy_stream());
  } else {
    driver().copy_on_device(address_of(to.data()), address_of(from.data()), from.bytes(), legacy_stream());
  }
  driver().synchronize_stream(legacy_stream());
}

}  // namespace

bool is_on_device(const ffi::Any& value) {
  return value.tag() == FERRULE_TENSOR && value.tensor().side() == Side::Device;
}

Tensor to_device(const Tensor& tensor) {
  if (tensor.side() == Side::Device) return tensor;
  if (is_address(tensor.dtype())) throw input_error("a tensor of {} cannot be on a GPU", long_name_of(tensor.dtype()));
  const CurrentContext context;
  const DeviceMemory memory = allocate_to_hand_out(tensor.bytes(), "a tensor");
  Tensor copy(tensor.dtype(), tensor.shape(), memory.get(), memory, Side::Device);
  copy_now(copy, tensor);
  return copy;
}

Tensor to_host(const Tensor& tensor) {
  if (tensor.side() == Side::Host) return tensor;
  Tensor copy = Tensor::allocate(tensor.dtype(), tensor.shape());
  copy_into(copy, tensor);
  return copy;
}

ffi::Any on_host(const ffi::Any& value) {
  if (value.tag() != FERRULE_LIST) return is_on_device(value) ? to_host(value.tensor()) : value;
  std::vector<ffi::Any> items;
  for (const ffi::Any& item : value.items()) items.push_back(on_host(item));
  return ffi::Any::list(std::move(items));
}

void copy_into(const Tensor& to, const Tensor& from) {
  if (to.bytes() != from.bytes()) throw internal_error("{} bytes cannot be copied into {}", from.bytes(), to.bytes());
  DeviceRun* run = DeviceRun::current();
  if (to.side() == Side::Host && from.side() == Side::Host) {
    std::memcpy(to.mutable_data(), from.data(), from.bytes());
  } else if (run == nullptr || to.side() == Side::Host) {
    wait_for_calling_run();
    copy_now(to, from);
  } else if (from.side() == Side::Host) {
    run->queue().upload(to.mutable_data(), from.data(), from.bytes());
  } else {
    run->queue().note_callers_memory(from);
    run->queue().copy(to.mutable_data(), from.data(), from.bytes());
    run->queue().hold(from.owner());
  }
}

void wait_for_calling_run() {
  if (DeviceRun* run = DeviceRun::current()) run->queue().wait();
}

}  // namespace ferrule::cuda
