// It compiles only if each row of slots.def has the place and the type that the real header gives its function.

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

template <typename T>
using Nullable = T*;

template <typename Slot>
constexpr bool returns_status = false;
template <typename... Parameters, bool never_throws>
constexpr bool returns_status<OrtStatus* (*)(Parameters...) noexcept(never_throws)> = true;

constexpr size_t first_row = __COUNTER__ + 1;

#define ROW(name, condition) \
  static_assert(offsetof(OrtApi, name) == (__COUNTER__ - first_row) * sizeof(void*) && (condition), #name);
#define PLAIN(name, Result, ...) ROW(name, (std::is_convertible_v<decltype(OrtApi::name), Result (*)(__VA_ARGS__)>))
#define SERVED(name, ...) PLAIN(name, OrtStatus*, __VA_ARGS__)
#define RELEASE(type) PLAIN(Release##type, void, Ort##type*)
#define IGNORED(name) ROW(name, returns_status<decltype(OrtApi::name)>)
#define UNSERVED(name) IGNORED(name)
#define ZERO(name) ROW(name, !returns_status<decltype(OrtApi::name)>)
#include "ort_api/slots.def"

static_assert((__COUNTER__ - first_row) * sizeof(void*) == sizeof(OrtApi));

// These are as src/ort_api/objects.h assumes.
static_assert(offsetof(OrtAllocator, Alloc) == 8 && offsetof(OrtAllocator, Free) == 16 &&
              offsetof(OrtAllocator, Info) == 24 && offsetof(OrtAllocator, Reserve) == 32);
static_assert(offsetof(OrtEnvCreationOptions, custom_logging_function) == 16 &&
              offsetof(OrtEnvCreationOptions, threading_options) == 32);
static_assert(ONNX_TYPE_TENSOR == 1 && ONNX_TYPE_SEQUENCE == 2 && ONNX_TYPE_MAP == 3 && ONNX_TYPE_OPTIONAL == 6);
static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 == 23 && ORT_NOT_IMPLEMENTED == 9 &&
              ORT_MODEL_LOAD_CANCELED == 12);
