#pragma once

#include "ort_api/objects.h"

/// ONNX Runtime's C API, served by Ferrule's sessions. slots.def lists its functions, which keep their names here.
namespace ferrule::ort_api {

/// A pointer parameter that may be null.
template <typename T>
struct Nullable {
  T* pointer;

  /// As an array, which may be null only if it is empty.
  auto items(size_t count) const {
    if (pointer == nullptr && count > 0) throw input_error("an array of {} items is null", count);
    return std::span(pointer, count);
  }
};

#define SERVED(name, ...) void name(__VA_ARGS__);
#define PLAIN(name, Result, ...) Result name(__VA_ARGS__) noexcept;
#define RELEASE(type)
#define IGNORED(name)
#define UNSERVED(name)
#define ZERO(name)
#include "ort_api/slots.def"
#undef SERVED
#undef PLAIN
#undef RELEASE
#undef IGNORED
#undef UNSERVED
#undef ZERO

// What several of their files share.

/// For the exception that is being handled.
OrtStatus* current_status(const char* call) noexcept;

/// Throws an input error if an item of an array is null.
template <typename T>
T* required(T* item) {
  if (item == nullptr) throw input_error("an item of an array is null");
  return item;
}

const OrtMemoryInfo& cpu_memory();
/// Whether it is one of this library's, whose memory needs no call of it to be freed.
bool is_own(const OrtAllocator* allocator);
/// It throws if there is no memory.
void* allocate(OrtAllocator* allocator, size_t bytes);
char* allocate_text(OrtAllocator* allocator, std::string_view text);

/// 0 for a type that ONNX Runtime has no number for.
ONNXTensorElementDataType element_code(DType dtype);
/// Throws for a type that is narrower than a byte, which ONNX Runtime packs and Ferrule does not.
void require_whole_bytes(DType dtype);
/// Throws an input error for any other value.
const Tensor& tensor_in(const OrtValue* value);
OrtTypeInfo type_of(const runtime::Port& port);

}  // namespace ferrule::ort_api
