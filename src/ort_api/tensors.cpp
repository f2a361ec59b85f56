// Tensors of numbers and of strings.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

DType dtype_of(ONNXTensorElementDataType code) {
  if (code <= 0) throw input_error("{} is not an element type", code);
  const DType dtype = onnx::element_type(code);
  require_whole_bytes(dtype);
  if (element_code(dtype) != code) throw unsupported_error("the element type {} is not supported", code);
  return dtype;
}

std::vector<int64_t> shape_from(Nullable<const int64_t> sizes, size_t rank) {
  if (rank > max_rank) throw input_error("the rank is {}, and the limit is {}", rank, max_rank);
  const std::span items = sizes.items(rank);
  return {items.begin(), items.end()};
}

OrtValue* new_value(const Tensor& tensor) { return new OrtValue{tensor, {tensor.dtype()}}; }

/// Checks that the caller's memory can hold the tensor.
Tensor view_of(void* data, size_t bytes, std::vector<int64_t> shape, ONNXTensorElementDataType code) {
  const DType dtype = dtype_of(code);
  if (dtype == DType::String)
    throw input_error("strings cannot be in the caller's memory").with_help("use CreateTensorAsOrtValue");
  const auto needed = static_cast<size_t>(byte_size(dtype, shape));
  if (needed > (data == nullptr ? 0 : bytes)) {
    throw input_error("the tensor needs {} bytes, and its memory has {}", needed, data == nullptr ? 0 : bytes);
  }
  return {dtype, std::move(shape), data, nullptr};
}

std::shared_ptr<void> freed_by(OrtAllocator* allocator, void* memory) {
  if (is_own(allocator)) return {memory, std::free};
  return {memory, [allocator](void* held) {
            if (held != nullptr) allocator->free(allocator, held);
          }};
}

const Tensor& numbers_in(const OrtValue* value) {
  const Tensor& tensor = tensor_in(value);
  if (tensor.dtype() == DType::String) throw input_error("the tensor holds strings, which have functions of their own");
  return tensor;
}

const Tensor& strings_in(const OrtValue* value) {
  const Tensor& tensor = tensor_in(value);
  if (tensor.dtype() != DType::String)
    throw input_error("the tensor holds {}, not strings", long_name_of(tensor.dtype()));
  return tensor;
}

/// Each tensor of strings that a caller is given owns them, and no run keeps one, so they may change.
std::string& string_in(const OrtValue* value, size_t index) {
  const Tensor& tensor = strings_in(value);
  if (std::cmp_greater_equal(index, tensor.size())) {
    throw input_error("the index {} is out of range for {} strings", index, tensor.size());
  }
  return const_cast<std::string&>(tensor.string_at(static_cast<int64_t>(index)));
}

void require_string_count(const OrtValue* value, size_t count) {
  const int64_t size = strings_in(value).size();
  if (std::cmp_not_equal(count, size)) throw input_error("the tensor has {} strings, not {}", size, count);
}

void require_room(size_t needed, size_t room) {
  if (room < needed) throw input_error("the text needs {} bytes, and its buffer has {}", needed, room);
}

}  // namespace

void require_whole_bytes(DType dtype) {
  if (dtype == DType::Bool || bits_of(dtype) >= 8) return;
  throw unsupported_error("tensors of {} cannot be passed in or out", long_name_of(dtype));
}

const Tensor& tensor_in(const OrtValue* value) {
  if (value->value.tag() != FERRULE_TENSOR) throw input_error("the value is not a tensor");
  return value->value.tensor();
}

void CreateTensorAsOrtValue(OrtAllocator* allocator, Nullable<const int64_t> sizes, size_t rank,
                            ONNXTensorElementDataType code, OrtValue** out) {
  const DType dtype = dtype_of(code);
  std::vector<int64_t> shape = shape_from(sizes, rank);
  const auto bytes = static_cast<size_t>(byte_size(dtype, shape));
  if (dtype == DType::String) {
    *out = new_value(Tensor::of_strings(shape, std::vector<std::string>(bytes / bytes_of(dtype))));
    return;
  }
  void* memory = allocate(allocator, bytes);
  *out = new_value({dtype, std::move(shape), memory, freed_by(allocator, memory)});
}

void CreateTensorWithDataAsOrtValue(const OrtMemoryInfo* /*memory*/, Nullable<void> data, size_t bytes,
                                    Nullable<const int64_t> sizes, size_t rank, ONNXTensorElementDataType code,
                                    OrtValue** out) {
  *out = new_value(view_of(data.pointer, bytes, shape_from(sizes, rank), code));
}

void CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator* deleter, Nullable<void> data, size_t bytes,
                                              Nullable<const int64_t> sizes, size_t rank,
                                              ONNXTensorElementDataType code, OrtValue** out) {
  const Tensor view = view_of(data.pointer, bytes, shape_from(sizes, rank), code);
  *out = new_value({view.dtype(), view.shape(), data.pointer, freed_by(deleter, data.pointer)});
}

void GetTensorMutableData(OrtValue* value, void** out) { *out = numbers_in(value).mutable_data(); }
void GetTensorData(const OrtValue* value, const void** out) { *out = numbers_in(value).data(); }
void GetTensorSizeInBytes(const OrtValue* value, size_t* out) { *out = numbers_in(value).bytes(); }
void GetTensorMemoryInfo(const OrtValue* /*value*/, const OrtMemoryInfo** out) { *out = &cpu_memory(); }

void GetTensorElementTypeAndShapeDataReference(const OrtValue* value, ONNXTensorElementDataType* code,
                                               const int64_t** sizes, size_t* rank) {
  const Tensor& tensor = tensor_in(value);
  *code = element_code(tensor.dtype());
  *sizes = tensor.shape().data();
  *rank = tensor.shape().size();
}

void TensorAt(OrtValue* value, Nullable<const int64_t> location, size_t rank, void** out) {
  const Tensor& tensor = numbers_in(value);
  if (rank != tensor.shape().size()) throw input_error("the tensor has rank {}, not {}", tensor.shape().size(), rank);
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t index = location.items(rank)[axis];
    const int64_t size = tensor.shape()[axis];
    if (index < 0 || index >= size) throw input_error("the index {} is out of range for a size of {}", index, size);
    offset = offset * size + index;
  }
  *out = tensor.mutable_data() + offset * bytes_of(tensor.dtype());
}

void CopyTensors(const OrtEnv* /*environment*/, const OrtValue* const* sources, OrtValue* const* destinations,
                 Nullable<OrtSyncStream> /*stream*/, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Tensor& from = numbers_in(required(sources[i]));
    const Tensor& to = numbers_in(required(destinations[i]));
    if (from.bytes() != to.bytes())
      throw input_error("tensor {} has {} bytes, and its copy {}", i, from.bytes(), to.bytes());
    if (from.bytes() > 0) std::memmove(to.mutable_data(), from.data(), from.bytes());
  }
}

void FillStringTensor(OrtValue* value, Nullable<const char* const> strings, size_t count) {
  require_string_count(value, count);
  for (size_t i = 0; i < count; ++i) string_in(value, i) = required(strings.items(count)[i]);
}

void FillStringTensorElement(OrtValue* value, const char* text, size_t index) { string_in(value, index) = text; }

void GetResizedStringTensorElementBuffer(OrtValue* value, size_t index, size_t length, char** out) {
  string_in(value, index).resize(length);
  *out = string_in(value, index).data();
}

void GetStringTensorElementLength(const OrtValue* value, size_t index, size_t* out) {
  *out = string_in(value, index).size();
}

void GetStringTensorElement(const OrtValue* value, size_t room, size_t index, Nullable<void> out) {
  const std::string& text = string_in(value, index);
  require_room(text.size(), out.pointer == nullptr ? 0 : room);
  std::ranges::copy(text, static_cast<char*>(out.pointer));
}

void GetStringTensorDataLength(const OrtValue* value, size_t* out) {
  const Tensor& tensor = strings_in(value);
  *out = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) *out += tensor.string_at(i).size();
}

void GetStringTensorContent(const OrtValue* value, Nullable<void> out, size_t room, Nullable<size_t> offsets,
                            size_t count) {
  require_string_count(value, count);
  size_t length = 0;
  GetStringTensorDataLength(value, &length);
  require_room(length, out.pointer == nullptr ? 0 : room);
  for (size_t i = 0, offset = 0; i < count; offset += string_in(value, i++).size()) {
    offsets.items(count)[i] = offset;
    std::ranges::copy(string_in(value, i), static_cast<char*>(out.pointer) + offset);
  }
}

}  // namespace ferrule::ort_api
