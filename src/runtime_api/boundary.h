#pragma once

#include <ferrule/runtime.h>

#include "base/function_ref.h"
#include "ffi/registry.h"

/// What every function of the C interface does on its way in and out.
namespace ferrule::c_interface {

/// Runs `body`, and puts what it returns, or the message of what it throws, in `result` unless that is null.
FerruleStatus deliver(FerruleValue* result, FunctionRef<ffi::Any()> body) noexcept;
/// For a body that returns nothing.
FerruleStatus attempt(FerruleValue* error, FunctionRef<void()> body) noexcept;

/// Throws an input error that names the argument if it is null.
template <typename T>
T* given(T* pointer, std::string_view argument) {
  if (pointer == nullptr) throw input_error("the argument {} is null", argument);
  return pointer;
}

/// An array may be null if it is empty.
template <typename T>
std::span<T> given(T* items, size_t count, std::string_view argument) {
  return {count == 0 ? items : given(items, argument), count};
}

inline const ffi::Any& borrow(const FerruleValue& value) { return ffi::Any::borrow(&value, 1).front(); }

void copy_options(const size_t* from, std::span<std::byte> to);

/// The caller's struct may be that of an earlier or a later release. The fields that it lacks are zero.
template <typename Options>
Options options_from(const Options* options) {
  Options known = {};
  if (options != nullptr) copy_options(&options->size, std::as_writable_bytes(std::span(&known, 1)));
  return known;
}

/// The process's registry, with all that this library offers. Each of the two libraries has its own definition.
ffi::Registry& registry();

}  // namespace ferrule::c_interface
