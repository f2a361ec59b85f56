#include "ffi/function.h"

#include <cstdlib>
#include <new>

#include "ffi/plugin.h"

namespace ferrule::ffi {
namespace {

struct FunctionObject final : FerruleObject {
  FunctionObject(FerruleCallback callback, void* state, FerruleDeleter deleter)
      : callback(callback), state(state), deleter(deleter) {}
  ~FunctionObject() override {
    if (deleter != nullptr) deleter(state);
  }

  FerruleCallback callback;
  void* state;
  FerruleDeleter deleter;
};

/// Code in another language may fail with any number, and with or without a message.
Error error_from(FerruleStatus status, const Any& message) {
  const bool is_known = status >= FERRULE_INPUT_ERROR && status <= FERRULE_INTERNAL_ERROR;
  return {is_known ? static_cast<ErrorKind>(status) : ErrorKind::Internal,
          message.tag() == FERRULE_STRING ? message.string() : fmt::format("a function failed with status {}", status)};
}

/// Out of line, so that calls which succeed pay nothing for it.
[[gnu::cold, gnu::noinline]] FerruleStatus report_failure(FerruleStatus status, FerruleValue* result) try {
  throw error_from(status, Any::adopt(*result));
} catch (...) {
  return report_exception(result);
}

[[gnu::cold, gnu::noinline]] FerruleStatus report_not_callable(FerruleValue value, FerruleValue* result) try {
  Any::borrow(&value, 1).front().refuse("function");
} catch (...) {
  return report_exception(result);
}

}  // namespace

FerruleStatus report_exception(FerruleValue* result) noexcept {
  const Error error = current_error();
  *result = Any(error.what()).release();
  return static_cast<FerruleStatus>(error.kind());
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return resource_error("out of memory");
  } catch (const std::exception& exception) {
    return {ErrorKind::Internal, exception.what()};
  } catch (...) {
    return internal_error("an exception of unknown type");
  }
}

Function::Function(FerruleCallback callback, void* state, FerruleDeleter deleter)
    : value_(Any::adopt({FERRULE_FUNCTION, {.object = new FunctionObject(callback, state, deleter)}})) {}

Function::Function(Any value) : value_(std::move(value)) {
  if (value_.tag() != FERRULE_FUNCTION) value_.refuse("function");
}

Any Function::call_packed(Arguments arguments) const {
  if (!*this) value_.refuse("function");
  const auto& function = *static_cast<const FunctionObject*>(value_.raw().as.object);
  FerruleValue raw = {};
  const FerruleStatus status = function.callback(
      function.state, reinterpret_cast<const FerruleValue*>(arguments.data()), arguments.size(), &raw);
  Any result = Any::adopt(raw);
  if (status != FERRULE_OK) throw error_from(status, result);
  return result;
}

std::pair<FerruleCallback, void*> parts_of(const Function& function) {
  if (!function) return {};
  const auto& object = *static_cast<const FunctionObject*>(function.value().raw().as.object);
  return {object.callback, object.state};
}

void detail::check_count(size_t given, size_t expected) {
  if (given != expected) throw input_error("expected {} argument{}, got {}", expected, expected == 1 ? "" : "s", given);
}

Error detail::at_argument(const Error& error, size_t index) { return error.at(fmt::format("argument {}", index + 1)); }

}  // namespace ferrule::ffi

// Here, and not with the rest of the C interface, to reach the callback without counting a reference.
FerruleStatus ferrule_call(FerruleValue function, const FerruleValue* arguments, size_t count, FerruleValue* result) {
  using namespace ferrule::ffi;
  if (function.tag != FERRULE_FUNCTION) return report_not_callable(function, result);
  const auto& callee = *static_cast<const FunctionObject*>(function.as.object);
  // `result` may be one of the arguments.
  FerruleValue returned = {};
  const FerruleStatus status = callee.callback(callee.state, arguments, count, &returned);
  *result = {returned.tag, returned.as};
  return status == FERRULE_OK ? status : report_failure(status, result);
}
