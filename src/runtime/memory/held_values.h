#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "ffi/any.h"

namespace ferrule::runtime {

/// The values that the handles and strings of one run point at.
///
/// Generated code copies such pointers freely and never says that it has finished with one. So this is a conservative
/// mark-and-sweep collector: a value stays while any word of the run's memory might point at it.
class HeldValues {
 public:
  /// The memory of a Handle scalar that stands for `value`.
  const void* hold_as_handle(ffi::Any value);
  /// The same for an input of the run, which is never collected.
  const void* hold_input(ffi::Any value);
  /// A copy of a tensor of strings, whose elements stay valid while they are pointed at.
  const Tensor& hold_strings(const Tensor& strings);

  /// Frees the values that no word in `roots` points at. Returns about how many bytes the others take.
  int64_t collect(std::span<const std::span<const std::byte>> roots);

  void clear() { by_last_address_.clear(); }

 private:
  struct Held {
    ffi::Any value;
    const ffi::Any* handle = &value;
    uintptr_t first_address = 0;  ///< The least that a pointer to it can be.
    bool is_input = false;
    bool is_marked = false;
  };

  Held& add_handle(ffi::Any value);
  void mark(std::span<const std::byte> memory);

  std::map<uintptr_t, std::unique_ptr<Held>> by_last_address_;
};

}  // namespace ferrule::runtime
