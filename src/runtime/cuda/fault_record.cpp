#include "runtime/cuda/fault_record.h"

#include <algorithm>

#include "runtime/cuda/memory.h"
#include "runtime/execution/services.h"

namespace ferrule::cuda {

FaultRecord::FaultRecord()
    : memory_(allocate_pinned(sizeof(abi::DeviceFault))), fault_(new(memory_.get()) abi::DeviceFault{}) {}

Error FaultRecord::error(Stream stream) const {
  constexpr int64_t longest_message = 4096;
  std::string message(std::clamp<int64_t>(fault_->message_bytes, 0, longest_message), ' ');
  if (!message.empty()) driver().copy_to_host(message.data(), fault_->message, message.size(), stream);
  driver().synchronize_stream(stream);
  const size_t count = std::min<size_t>(fault_->value_count, fault_->values.size());
  return runtime::failed_check(static_cast<abi::Status>(fault_->kind), message, std::span(fault_->values).first(count));
}

}  // namespace ferrule::cuda
