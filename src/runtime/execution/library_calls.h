#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "ffi/function.h"
#include "runtime/memory/held_values.h"

namespace ferrule::cuda {
struct DeviceCode;
}

namespace ferrule::runtime {

/// What the runs of one loaded artifact have in common.
struct SharedState {
  std::vector<ffi::Function> functions;  ///< Those that the description names.
  std::atomic<uint64_t> draws = 0;
  std::shared_ptr<const cuda::DeviceCode> device;  ///< Null unless its target has a GPU.
};

/// The calls of packed functions that one run makes, and the values that its handles and strings point at.
class LibraryCalls {
 public:
  /// Adds an argument to the next call. The memory is lent until that call returns.
  void pass_tensor(const void* data, DType dtype, std::span<const int64_t> shape);
  void pass(ffi::Any value) { arguments_.push_back(std::move(value)); }
  /// Passes the integers after the tensors. The function must return `result_count` values: one, or else a list.
  void call(const ffi::Function& function, int64_t result_count, std::span<const int64_t> integers);
  const ffi::Any& result() const { return results_.at(0); }
  /// Writes the address and then the sizes of a result of the last call, which is valid until the next.
  void view_result(int64_t index, DType dtype, int64_t rank, int64_t* view);

  HeldValues& held() { return held_; }
  static const ffi::Any& value_of_handle(const void* memory);

  void clear();

 private:
  std::vector<ffi::Any> arguments_;
  std::vector<ffi::Any> results_;
  HeldValues held_;
};

}  // namespace ferrule::runtime
