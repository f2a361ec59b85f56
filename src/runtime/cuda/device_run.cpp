#include "runtime/cuda/device_run.h"

#include <algorithm>

#include "runtime/cuda/tensors.h"
#include "runtime/execution/run.h"
#include "target/target.h"

namespace ferrule::cuda {
namespace {

thread_local DeviceRun* current_run = nullptr;

}  // namespace

DeviceRun::Turn::Turn(DeviceRun& run, std::span<const ffi::Any> inputs) : run_(run), outer_(current_run) {
  run.start(inputs);
  current_run = &run;
}

DeviceRun::Turn::~Turn() {
  current_run = outer_;
  run_.queue_.reset();
  run_.host_copies_.clear();
}

DeviceRun::DeviceRun(runtime::Run& run, const runtime::Description& description, const DeviceCode& code,
                     runtime::Demand* limited)
    : run_(run), description_(description), code_(code), limited_(limited), arena_(queue_, limited) {}

DeviceRun* DeviceRun::current() { return current_run; }

void DeviceRun::start(std::span<const ffi::Any> inputs) {
  inputs_ = inputs;
  host_copies_.resize(description_.arguments.size());
  device_copies_.assign(description_.arguments.size(), nullptr);
  returns_on_device_ = std::ranges::any_of(inputs, is_on_device);
  if (!returns_on_device_) return;

  // The inputs may be the work of a run that is calling this one, or of another library.
  wait_for_calling_run();
  queue_.follow_legacy_stream();
  for (const ffi::Any& value : inputs) {
    if (is_on_device(value)) queue_.note_callers_memory(value.tensor());
  }
}

const std::byte* DeviceRun::input_on_host(size_t argument) {
  const Tensor& given = input(argument);
  if (given.side() == Side::Host) return given.data();
  Tensor& copy = host_copies_[argument];
  if (!copy) {
    run_.demand().add(static_cast<int64_t>(given.bytes()));
    copy = Tensor::allocate(given.dtype(), given.shape());
    queue_.download(copy.mutable_data(), given.data(), given.bytes());
    queue_.wait();
  }
  return copy.data();
}

const std::byte* DeviceRun::input_on_device(size_t argument) {
  const Tensor& given = input(argument);
  if (given.side() == Side::Device && address_of(given.data()) % widest_gpu_access == 0) return given.data();
  std::byte*& copy = device_copies_[argument];
  if (copy != nullptr) return copy;
  copy = arena_.reserve(argument, given.bytes());
  if (given.side() == Side::Device) {
    queue_.copy(copy, given.data(), given.bytes());
  } else {
    queue_.upload_ahead(copy, given.data(), given.bytes());
  }
  return copy;
}

std::byte* DeviceRun::append(size_t slot, size_t count, const std::byte* item, size_t bytes) {
  std::byte* items = arena_.extend(first_value_slot() + slot, count * bytes, (count + 1) * bytes);
  queue_.copy(items + count * bytes, item, bytes);
  return items;
}

Tensor DeviceRun::make_output(size_t output, DType dtype, std::vector<int64_t> shape) {
  const int64_t bytes = byte_size(dtype, shape);
  if (!returns_on_device_) {
    const std::byte* data = arena_.reserve(output_slot(output), bytes);
    return {dtype, std::move(shape), data, nullptr, Side::Device};
  }
  if (limited_ != nullptr) limited_->add(bytes);
  Tensor tensor = code_.outputs->make(dtype, std::move(shape));
  queue_.note_callers_memory(tensor);
  queue_.hold(tensor.owner());
  return tensor;
}

void DeviceRun::launch(std::span<const int64_t> arguments) {
  const Extents blocks = {arguments[1], arguments[2], arguments[3]};
  const Extents threads = {arguments[4], arguments[5], arguments[6]};
  if (std::ranges::min(blocks) <= 0 || std::ranges::min(threads) <= 0) return;
  queue_.launch(code_.kernels.at(arguments[0]), blocks, threads, arguments.subspan(7));
}

Tensor DeviceRun::on_callers_side(size_t output, const Tensor& tensor) {
  const bool belongs_on_device = returns_on_device_ && !is_address(tensor.dtype());
  if ((tensor.side() == Side::Device) == belongs_on_device) return tensor;
  if (belongs_on_device) {
    Tensor copy = make_output(output, tensor.dtype(), tensor.shape());
    queue_.upload(copy.mutable_data(), tensor.data(), tensor.bytes());
    return copy;
  }
  run_.demand().add(static_cast<int64_t>(tensor.bytes()));
  Tensor copy = run_.output_memory(static_cast<int64_t>(output)).allocate(tensor.dtype(), tensor.shape());
  queue_.hold(copy.owner());
  queue_.download(copy.mutable_data(), tensor.data(), tensor.bytes());
  return copy;
}

void DeviceRun::finish(std::span<ffi::Any> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].tag() == FERRULE_TENSOR) outputs[i] = on_callers_side(i, outputs[i].tensor());
  }
  queue_.wait();
  arena_.settle();
}

}  // namespace ferrule::cuda
