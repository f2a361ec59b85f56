#include "runtime/memory/output_buffers.h"

#include <algorithm>
#include <functional>

namespace ferrule::runtime {
namespace {

using Memory = std::span<const std::byte>;

bool overlap(Memory a, Memory b) {
  return std::less()(a.data(), b.data() + b.size()) && std::less()(b.data(), a.data() + a.size());
}

bool overlaps_any(Memory memory, std::span<const ffi::Any> values) {
  return std::ranges::any_of(values, [&](const ffi::Any& value) {
    if (value.tag() == FERRULE_LIST) return overlaps_any(memory, value.items());
    return value.tag() == FERRULE_TENSOR && overlap(memory, {value.tensor().data(), value.tensor().bytes()});
  });
}

/// Nothing if it can differ between runs.
std::optional<int64_t> fixed_bytes(const Port& port) {
  if (!port.is_tensor() || !port.shape) return std::nullopt;
  int64_t bytes = bytes_of(port.dtype);
  for (const Axis& axis : *port.shape) {
    if (!axis.is_fixed() || __builtin_mul_overflow(bytes, axis.min, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace

void OutputBuffers::start(std::span<const OutputBuffer> buffers, std::span<const Port> outputs,
                          std::span<const ffi::Any> inputs) {
  buffers_ = buffers;
  inputs_ = inputs;
  fits_.assign(buffers.size(), false);
  doubtful_count_ = buffers.size();
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (const std::optional<int64_t> bytes = buffers[i] ? fixed_bytes(outputs[i]) : 0) expect(i, *bytes);
  }
}

void OutputBuffers::expect(size_t output, int64_t bytes) {
  if (output >= buffers_.size() || fits_[output]) return;
  if (buffers_[output] && static_cast<size_t>(bytes) > buffers_[output]->size()) return;
  fits_[output] = true;
  --doubtful_count_;
}

std::byte* OutputBuffers::memory_for(size_t output, DType dtype, int64_t bytes) {
  if (output >= buffers_.size() || !buffers_[output] || is_address(dtype)) return nullptr;
  expect(output, bytes);
  const std::span<std::byte> buffer = *buffers_[output];
  if (doubtful_count_ > 0 || bytes > std::ssize(buffer)) return nullptr;
  const bool is_aligned = reinterpret_cast<uintptr_t>(buffer.data()) % bytes_of(dtype) == 0;
  const Memory used = buffer.first(bytes);
  return is_aligned && is_apart_from_buffers(output, used) && !overlaps_any(used, inputs_) ? buffer.data() : nullptr;
}

std::byte* OutputBuffers::memory_shared_by(size_t output, size_t input, int64_t bytes) {
  if (output >= buffers_.size() || !buffers_[output]) return nullptr;
  const std::span<std::byte> buffer = *buffers_[output];
  if (buffer.data() != inputs_[input].tensor().data() || bytes > std::ssize(buffer)) return nullptr;
  expect(output, bytes);
  const Memory used = buffer.first(bytes);
  const bool is_read_elsewhere =
      overlaps_any(used, inputs_.first(input)) || overlaps_any(used, inputs_.subspan(input + 1));
  return is_apart_from_buffers(output, used) && !is_read_elsewhere ? buffer.data() : nullptr;
}

bool OutputBuffers::can_hold(std::span<const ffi::Any> outputs) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!buffers_[i] || outputs[i].is_none()) continue;
    const bool has_numbers = outputs[i].tag() == FERRULE_TENSOR && !is_address(outputs[i].tensor().dtype());
    if (!has_numbers || outputs[i].tensor().bytes() > buffers_[i]->size()) return false;
  }
  return true;
}

bool OutputBuffers::is_apart_from_buffers(size_t output, Memory memory) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (i != output && buffers_[i] && overlap(memory, *buffers_[i])) return false;
  }
  return true;
}

void fill_buffers(std::span<const OutputBuffer> buffers, std::span<ffi::Any> outputs) {
  const auto must_copy = [&](size_t i) {
    return !outputs[i].is_none() && outputs[i].tensor().bytes() > 0 && outputs[i].tensor().data() != buffers[i]->data();
  };
  // An optional that passes through the model may still be an input's memory, which a buffer may overwrite.
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (must_copy(i) && !outputs[i].tensor().owner()) outputs[i] = outputs[i].tensor().copy();
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (must_copy(i)) std::memmove(buffers[i]->data(), outputs[i].tensor().data(), outputs[i].tensor().bytes());
  }
}

}  // namespace ferrule::runtime
