#include <ferrule/c_api.h>
#include <ferrule/cuda.h>

#include "ffi/registry.h"

using namespace ferrule;
using namespace ferrule::ffi;

static_assert(FERRULE_INPUT_ERROR == static_cast<int>(ErrorKind::Input));
static_assert(FERRULE_MODEL_ERROR == static_cast<int>(ErrorKind::Model));
static_assert(FERRULE_UNSUPPORTED_ERROR == static_cast<int>(ErrorKind::Unsupported));
static_assert(FERRULE_RESOURCE_ERROR == static_cast<int>(ErrorKind::Resource));
static_assert(FERRULE_CANCELLED == static_cast<int>(ErrorKind::Cancelled));
static_assert(FERRULE_INTERNAL_ERROR == static_cast<int>(ErrorKind::Internal));

namespace {

/// Puts what `compute` returns, or the message of what it throws, in `result`.
template <typename Compute>
FerruleStatus deliver(FerruleValue* result, const Compute& compute) {
  try {
    *result = pack(compute()).release();
    return FERRULE_OK;
  } catch (...) {
    return report_exception(result);
  }
}

const Any& borrow(const FerruleValue& value) { return Any::borrow(&value, 1).front(); }

std::shared_ptr<void> own(void* state, FerruleDeleter deleter) {
  return {state, deleter != nullptr ? deleter : +[](void*) {}};
}

Tensor tensor_of(const FerruleTensor& tensor, std::shared_ptr<void> owner, Side side) {
  const std::optional<DType> dtype = dtype_named(tensor.dtype);
  if (!dtype || is_address(*dtype)) throw input_error("\"{}\" is not a numeric element type", tensor.dtype);
  return {*dtype, {tensor.shape, tensor.shape + tensor.rank}, tensor.data, std::move(owner), side};
}

int view(const FerruleValue& value, Side side, FerruleTensor* tensor) {
  if (value.tag != FERRULE_TENSOR) return 0;
  const Tensor& held = borrow(value).tensor();
  if (held.dtype() == DType::String || held.side() != side) return 0;
  *tensor = {long_name_of(held.dtype()).data(), held.shape().size(), held.shape().data(), held.mutable_data()};
  return 1;
}

}  // namespace

void ferrule_retain(FerruleValue value) { Any(borrow(value)).release(); }
void ferrule_release(FerruleValue value) { Any::adopt(value); }

FerruleStatus ferrule_make_string(const char* text, size_t size, FerruleValue* result) {
  return deliver(result, [&] { return std::string_view(text, size); });
}

FerruleStatus ferrule_make_list(const FerruleValue* items, size_t count, FerruleValue* result) {
  const Arguments borrowed = Any::borrow(items, count);
  return deliver(result, [&] { return Any::list({borrowed.begin(), borrowed.end()}); });
}

FerruleStatus ferrule_make_tensor(const FerruleTensor* tensor, void* state, FerruleDeleter deleter,
                                  FerruleValue* result) {
  return deliver(result, [&] { return tensor_of(*tensor, own(state, deleter), Side::Host); });
}

FerruleStatus ferrule_make_device_tensor(const FerruleTensor* tensor, void* state, FerruleDeleter deleter,
                                         FerruleValue* result) {
  return deliver(result, [&] { return tensor_of(*tensor, own(state, deleter), Side::Device); });
}

FerruleStatus ferrule_make_function(FerruleCallback callback, void* state, FerruleDeleter deleter,
                                    FerruleValue* result) {
  return deliver(result, [&] {
    Function function(callback, state, deleter);
    if (callback == nullptr) throw input_error("the callback is null");
    return function;
  });
}

FerruleStatus ferrule_make_opaque(const char* type, void* state, FerruleDeleter deleter, FerruleValue* result) {
  return deliver(result, [&] { return Any::opaque(type, own(state, deleter)); });
}

int ferrule_view_string(FerruleValue value, const char** text, size_t* size) {
  if (value.tag != FERRULE_STRING) return 0;
  const std::string& string = borrow(value).string();
  *text = string.c_str();
  *size = string.size();
  return 1;
}

int ferrule_view_list(FerruleValue value, const FerruleValue** items, size_t* count) try {
  if (value.tag != FERRULE_LIST) return 0;
  const Arguments list = borrow(value).items();
  *items = reinterpret_cast<const FerruleValue*>(list.data());
  *count = list.size();
  return 1;
} catch (const std::bad_alloc&) {
  return 0;  // The items of a zipped list are made only now.
}

int ferrule_view_tensor(FerruleValue value, FerruleTensor* tensor) { return view(value, Side::Host, tensor); }
int ferrule_view_device_tensor(FerruleValue value, FerruleTensor* tensor) { return view(value, Side::Device, tensor); }

int ferrule_view_opaque(FerruleValue value, const char* type, void** state) {
  if (value.tag != FERRULE_OPAQUE || borrow(value).type_name() != type) return 0;
  *state = borrow(value).object(type).get();
  return 1;
}

FerruleStatus ferrule_register_function(const char* name, FerruleValue function, int may_override,
                                        FerruleValue* result) {
  return deliver(result, [&] {
    using enum Registry::IfPresent;
    process_registry().add(name, Function(borrow(function)), may_override != 0 ? Override : Fail);
    return Any();
  });
}

FerruleStatus ferrule_get_function(const char* name, FerruleValue* result) {
  return deliver(result, [&] { return process_registry().find(name); });
}

FerruleStatus ferrule_remove_function(const char* name, FerruleValue* result) {
  return deliver(result, [&] { return process_registry().remove(name); });
}

FerruleStatus ferrule_list_functions(FerruleValue* result) {
  return deliver(result, [] { return process_registry().names(); });
}
