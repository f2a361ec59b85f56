// Sequences and maps, and what kind of value a value is.

#include <utility>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

/// What goes into a container or comes out of one is a copy, which the caller is free to change or let go.
ffi::Any deep_copy(const ffi::Any& value) {
  if (value.tag() == FERRULE_TENSOR) return value.tensor().copy();
  std::vector<ffi::Any> items;
  for (const ffi::Any& item : value.items()) items.push_back(deep_copy(item));
  return ffi::Any::list(std::move(items));
}

std::span<const ffi::Any> items_in(const OrtValue* value) {
  if (value->value.tag() != FERRULE_LIST) throw input_error("the value is neither a sequence nor a map");
  return value->value.items();
}

OrtValue map_of(std::span<const OrtValue* const> parts) {
  if (parts.size() != 2) throw input_error("a map is made of 2 tensors, not {}", parts.size());
  const Tensor& keys = tensor_in(required(parts[0]));
  const Tensor& values = tensor_in(required(parts[1]));
  if (keys.size() != values.size()) throw input_error("there are {} keys and {} values", keys.size(), values.size());
  const auto flat = [](const Tensor& tensor) { return tensor.copy().reshaped({tensor.size()}); };
  return {ffi::Any::list({flat(keys), flat(values)}), {values.dtype(), false, keys.dtype()}};
}

OrtValue sequence_of(std::span<const OrtValue* const> parts) {
  if (parts.empty()) throw input_error("a sequence needs an item to take its type from");
  OrtValueKind kind = required(parts.front())->kind;
  std::vector<ffi::Any> items;
  for (const OrtValue* part : parts) {
    if (required(part)->kind != kind || kind.is_sequence || part->value.is_none()) {
      throw input_error("the items of a sequence must be tensors, or maps, of one type");
    }
    items.push_back(deep_copy(part->value));
  }
  kind.is_sequence = true;
  return {ffi::Any::list(std::move(items)), kind};
}

}  // namespace

void IsTensor(const OrtValue* value, int* out) { *out = value->kind.is_sequence || value->kind.key_dtype ? 0 : 1; }
void IsSparseTensor(const OrtValue* /*value*/, int* out) { *out = 0; }
void HasValue(const OrtValue* value, int* out) { *out = value->value.is_none() ? 0 : 1; }

void GetValueType(const OrtValue* value, ONNXType* out) {
  *out = value->kind.is_sequence ? ONNXType::Sequence : value->kind.key_dtype ? ONNXType::Map : ONNXType::Tensor;
}

void GetValueCount(const OrtValue* value, size_t* out) { *out = items_in(value).size(); }

void GetValue(const OrtValue* value, int index, OrtAllocator* /*allocator*/, OrtValue** out) {
  const std::span<const ffi::Any> items = items_in(value);
  if (index < 0 || index >= std::ssize(items))
    throw input_error("the index {} is out of range for {} items", index, items.size());
  const ffi::Any& item = items[index];
  const bool is_tensor = item.tag() == FERRULE_TENSOR;
  *out = new OrtValue{deep_copy(item), is_tensor ? OrtValueKind{item.tensor().dtype()}
                                                 : OrtValueKind{value->kind.dtype, false, value->kind.key_dtype}};
}

void CreateValue(const OrtValue* const* parts, size_t count, ONNXType type, OrtValue** out) {
  if (type != ONNXType::Map && type != ONNXType::Sequence) throw input_error("only a sequence or a map can be made");
  *out = new OrtValue(type == ONNXType::Map ? map_of({parts, count}) : sequence_of({parts, count}));
}

}  // namespace ferrule::ort_api
