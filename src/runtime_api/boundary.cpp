#include "runtime_api/boundary.h"

#include <algorithm>

namespace ferrule::c_interface {

FerruleStatus deliver(FerruleValue* result, FunctionRef<ffi::Any()> body) noexcept {
  try {
    ffi::Any value = body();
    if (result != nullptr) *result = value.release();
    return FERRULE_OK;
  } catch (...) {
    return result != nullptr ? ffi::report_exception(result) : static_cast<FerruleStatus>(ffi::current_error().kind());
  }
}

FerruleStatus attempt(FerruleValue* error, FunctionRef<void()> body) noexcept {
  return deliver(error, [&] {
    body();
    return ffi::Any();
  });
}

void copy_options(const size_t* from, std::span<std::byte> to) {
  constexpr size_t largest_plausible = 4096;
  if (*from < sizeof(size_t) || *from > largest_plausible) {
    throw input_error("the options' size is {}", *from).with_help("set their field size to sizeof the struct");
  }
  const std::span bytes(reinterpret_cast<const std::byte*>(from), *from);
  const size_t known = std::min(bytes.size(), to.size());
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte byte) { return byte != std::byte{0}; })) {
    throw unsupported_error("an option is set that this release of Ferrule lacks").with_help("upgrade Ferrule");
  }
  std::ranges::copy(bytes.first(known), to.begin());
}

}  // namespace ferrule::c_interface
