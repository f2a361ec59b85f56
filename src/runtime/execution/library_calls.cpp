#include "runtime/execution/library_calls.h"

#include <algorithm>

#include "runtime/cuda/tensors.h"

namespace ferrule::runtime {

void LibraryCalls::pass_tensor(const void* data, DType dtype, std::span<const int64_t> shape) {
  if (dtype == DType::Handle) {
    arguments_.push_back(value_of_handle(data));
  } else {
    arguments_.emplace_back(Tensor(dtype, {shape.begin(), shape.end()}, data, nullptr));
  }
}

void LibraryCalls::call(const ffi::Function& function, int64_t result_count, std::span<const int64_t> integers) {
  arguments_.insert(arguments_.end(), integers.begin(), integers.end());
  results_.clear();
  ffi::Any returned = function.call_packed(arguments_);
  arguments_.clear();
  if (result_count == 1) {
    results_.push_back(std::move(returned));
  } else if (result_count > 1) {
    results_.assign(returned.items().begin(), returned.items().end());
  }
  if (std::ssize(results_) != result_count) {
    throw model_error("the function returned {} results, not {}", results_.size(), result_count);
  }
}

void LibraryCalls::view_result(int64_t index, DType dtype, int64_t rank, int64_t* view) {
  ffi::Any& result = results_.at(index);
  // The code that asks is the host's, and a user's function may return anything.
  if (cuda::is_on_device(result)) result = cuda::to_host(result.tensor());
  if (dtype == DType::Handle) {
    *view = reinterpret_cast<int64_t>(held_.hold_as_handle(result));
    return;
  }
  const Tensor& tensor = result.tensor();
  if (tensor.dtype() != dtype || std::ssize(tensor.shape()) != rank) {
    throw input_error("got a {} tensor of rank {}, where a {} one of rank {} was expected",
                      long_name_of(tensor.dtype()), tensor.shape().size(), long_name_of(dtype), rank);
  }
  // Generated code copies only the addresses of strings.
  *view = reinterpret_cast<int64_t>(dtype == DType::String ? held_.hold_strings(tensor).data() : tensor.data());
  std::ranges::copy(tensor.shape(), view + 1);
}

const ffi::Any& LibraryCalls::value_of_handle(const void* memory) {
  return **static_cast<const ffi::Any* const*>(memory);
}

void LibraryCalls::clear() {
  arguments_.clear();
  results_.clear();
  held_.clear();
}

}  // namespace ferrule::runtime
