// The descriptions of types and shapes.

#include <algorithm>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

OrtTensorTypeAndShapeInfo shape_info(const Tensor& tensor) {
  return {element_code(tensor.dtype()), true, tensor.shape()};
}

OrtTypeInfo tensor_type(DType dtype, const std::optional<std::vector<runtime::Axis>>& shape) {
  OrtTypeInfo info{ONNXType::Tensor, {element_code(dtype), shape.has_value()}};
  for (size_t i = 0; shape && i < shape->size(); ++i) {
    const runtime::Axis& axis = (*shape)[i];
    info.tensor.sizes.push_back(axis.is_fixed() ? axis.min : -1);
    info.tensor.names.push_back(axis.is_fixed() ? "" : axis.name);
  }
  return info;
}

}  // namespace

ONNXTensorElementDataType element_code(DType dtype) {
  constexpr int last_shared_code = 23;  // After it the two number their types differently.
  const int64_t code = onnx::element_code(dtype);
  return code <= last_shared_code ? static_cast<int>(code) : 0;
}

OrtTypeInfo type_of(const runtime::Port& port) {
  OrtTypeInfo info = tensor_type(port.dtype, port.key_dtype ? std::nullopt : port.shape);
  const auto inner = [&] { return std::make_shared<const OrtTypeInfo>(info); };
  if (port.key_dtype) info = {.type = ONNXType::Map, .map = {element_code(*port.key_dtype), inner()}};
  if (port.is_sequence) info = {.type = ONNXType::Sequence, .sequence = {inner()}};
  if (port.is_optional) info = {.type = ONNXType::Optional, .optional = {inner()}};
  return info;
}

void GetTensorTypeAndShape(const OrtValue* value, OrtTensorTypeAndShapeInfo** out) {
  *out = new OrtTensorTypeAndShapeInfo(shape_info(tensor_in(value)));
}

void GetTypeInfo(const OrtValue* value, OrtTypeInfo** out) {
  const auto& [dtype, is_sequence, key_dtype] = value->kind;
  if (value->value.is_none()) {
    *out = nullptr;
  } else if (value->value.tag() == FERRULE_TENSOR) {
    *out = new OrtTypeInfo{ONNXType::Tensor, shape_info(value->value.tensor())};
  } else {
    *out = new OrtTypeInfo(type_of({.dtype = dtype, .is_sequence = is_sequence, .key_dtype = key_dtype}));
  }
}

void GetOnnxTypeFromTypeInfo(const OrtTypeInfo* info, ONNXType* out) { *out = info->type; }

void GetDenotationFromTypeInfo(const OrtTypeInfo* /*info*/, const char** out, size_t* length) {
  *out = "";
  *length = 0;
}

void CastTypeInfoToTensorInfo(const OrtTypeInfo* info, const OrtTensorTypeAndShapeInfo** out) {
  *out = info->type == ONNXType::Tensor ? &info->tensor : nullptr;
}

void CastTypeInfoToMapTypeInfo(const OrtTypeInfo* info, const OrtMapTypeInfo** out) {
  *out = info->type == ONNXType::Map ? &info->map : nullptr;
}

void CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo* info, const OrtSequenceTypeInfo** out) {
  *out = info->type == ONNXType::Sequence ? &info->sequence : nullptr;
}

void CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo* info, const OrtOptionalTypeInfo** out) {
  *out = info->type == ONNXType::Optional ? &info->optional : nullptr;
}

void GetMapKeyType(const OrtMapTypeInfo* info, ONNXTensorElementDataType* out) { *out = info->key; }
void GetMapValueType(const OrtMapTypeInfo* info, OrtTypeInfo** out) { *out = new OrtTypeInfo(*info->value); }
void GetSequenceElementType(const OrtSequenceTypeInfo* info, OrtTypeInfo** out) {
  *out = new OrtTypeInfo(*info->element);
}
void GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo* info, OrtTypeInfo** out) {
  *out = new OrtTypeInfo(*info->contained);
}

void CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo** out) { *out = new OrtTensorTypeAndShapeInfo; }
void SetTensorElementType(OrtTensorTypeAndShapeInfo* info, ONNXTensorElementDataType code) { info->element = code; }
void GetTensorElementType(const OrtTensorTypeAndShapeInfo* info, ONNXTensorElementDataType* out) {
  *out = info->element;
}
void GetDimensionsCount(const OrtTensorTypeAndShapeInfo* info, size_t* out) { *out = info->sizes.size(); }
bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo* info) noexcept { return info->has_shape; }

void SetDimensions(OrtTensorTypeAndShapeInfo* info, Nullable<const int64_t> sizes, size_t rank) {
  const std::span items = sizes.items(rank);
  info->sizes.assign(items.begin(), items.end());
  info->has_shape = true;
}

void SetSymbolicDimensions(OrtTensorTypeAndShapeInfo* info, Nullable<const char*> names, size_t rank) {
  info->names.clear();
  for (const char* name : names.items(rank)) info->names.emplace_back(required(name));
  info->sizes.resize(std::max(rank, info->sizes.size()), -1);
  info->has_shape = true;
}

void GetDimensions(const OrtTensorTypeAndShapeInfo* info, Nullable<int64_t> out, size_t room) {
  const size_t count = std::min(room, info->sizes.size());
  std::copy_n(info->sizes.begin(), count, out.items(count).begin());
}

void GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo* info, Nullable<const char*> out, size_t room) {
  const std::span names = out.items(std::min(room, info->sizes.size()));
  for (size_t i = 0; i < names.size(); ++i) names[i] = i < info->names.size() ? info->names[i].c_str() : "";
}

/// It is -1 if a size varies.
void GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo* info, size_t* out) {
  const bool varies = std::ranges::any_of(info->sizes, [](int64_t size) { return size < 0; });
  *out = varies ? -1 : byte_size(DType::U8, info->sizes);
}

}  // namespace ferrule::ort_api
