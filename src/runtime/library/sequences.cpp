// The values that generated code holds by a handle: sequences, maps, optionals and tensors of any rank.

#include "runtime/library/sequences.h"

#include <algorithm>

#include "ffi/registry.h"
#include "ffi/zipped_rows.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

using ffi::Any;

/// About what a tensor takes beside its elements.
constexpr int64_t bytes_for_each_tensor = 256;

/// The first `count` of some tensors. Appending to the longest sequence that shares them copies nothing, so a loop
/// builds a sequence in linear time although no sequence ever changes.
struct Sequence {
  std::shared_ptr<std::vector<Any>> shared;
  size_t count = 0;
};

Any sequence_of(std::vector<Any> tensors) {
  const size_t count = tensors.size();
  return ffi::pack(Sequence{std::make_shared<std::vector<Any>>(std::move(tensors)), count});
}

/// A negative position counts from the end.
int64_t checked_position(int64_t position, int64_t count, int64_t last) {
  if (position < -count || position > last) {
    throw input_error("the position {} is out of range for a sequence of {} tensors", position, count);
  }
  return position < 0 ? position + count : position;
}

/// The bytes from one axis to the end of a shape, for each place on the axes before it.
struct Rows {
  int64_t count;
  int64_t bytes;

  Rows(const Tensor& tensor, int64_t axis)
      : count(byte_size(DType::U8, std::span(tensor.shape()).first(axis))),
        bytes(byte_size(tensor.dtype(), std::span(tensor.shape()).subspan(axis))) {}
};

void check_axis(int64_t axis, size_t rank) {
  if (axis < 0 || std::cmp_greater_equal(axis, rank))
    throw input_error("a tensor of rank {} has no axis {}", rank, axis);
}

/// For a tensor whose strings, if it has any, are still someone else's.
Tensor with_own_strings(const Tensor& tensor) { return tensor.dtype() == DType::String ? tensor.copy() : tensor; }

Tensor allocate(DType dtype, const std::vector<int64_t>& shape) {
  claim_memory(byte_size(dtype, shape) + bytes_for_each_tensor);
  return Tensor::allocate(dtype, shape);
}

Tensor copy_of(const Tensor& tensor) {
  claim_memory(footprint_of(tensor));
  return tensor.copy();
}

Any construct(ffi::Arguments tensors) {
  std::vector<Any> copies;
  for (const Any& tensor : tensors) copies.emplace_back(copy_of(tensor.tensor()));
  return sequence_of(std::move(copies));
}

Any insert(const Any& sequence, const Tensor& tensor, int64_t position) {
  const std::span<const Any> tensors = tensors_in(sequence);
  position = checked_position(position, std::ssize(tensors), std::ssize(tensors));
  if (sequence.tag() == FERRULE_OPAQUE) {
    const Sequence& own = ffi::unpack<Sequence>(sequence);
    if (position == std::ssize(*own.shared)) {
      own.shared->emplace_back(copy_of(tensor));
      return ffi::pack(Sequence{own.shared, own.count + 1});
    }
  }
  claim_memory(std::ssize(tensors), sizeof(Any));
  std::vector<Any> longer(tensors.begin(), tensors.end());
  longer.insert(longer.begin() + position, copy_of(tensor));
  return sequence_of(std::move(longer));
}

int64_t length(const Any& sequence) { return std::ssize(tensors_in(sequence)); }

Any append(const Any& sequence, const Tensor& tensor) { return insert(sequence, tensor, length(sequence)); }

Any erase(const Any& sequence, int64_t position) {
  const std::span<const Any> tensors = tensors_in(sequence);
  claim_memory(std::ssize(tensors), sizeof(Any));
  std::vector<Any> shorter(tensors.begin(), tensors.end());
  shorter.erase(shorter.begin() + checked_position(position, std::ssize(tensors), std::ssize(tensors) - 1));
  return sequence_of(std::move(shorter));
}

Any at(const Any& sequence, int64_t position) {
  return tensors_in(sequence)[checked_position(position, length(sequence), length(sequence) - 1)];
}

/// Joins the tensors along an axis, which may be a new one. A negative axis counts from the end.
Tensor concatenate(const Any& sequence, int64_t axis, int64_t is_new_axis) {
  if (length(sequence) == 0) throw input_error("an empty sequence cannot be concatenated");
  const Tensor& first = tensors_in(sequence).front().tensor();
  const size_t rank = first.shape().size() + (is_new_axis != 0 ? 1 : 0);
  if (axis < 0) axis += static_cast<int64_t>(rank);
  check_axis(axis, rank);

  std::vector<int64_t> shape = first.shape();
  if (is_new_axis != 0) shape.insert(shape.begin() + axis, 1);
  int64_t total = 0;
  for (const Any& item : tensors_in(sequence)) {
    std::vector<int64_t> part = expect(item.tensor(), first.dtype(), std::ssize(first.shape())).shape();
    if (is_new_axis != 0) part.insert(part.begin() + axis, 1);
    total += std::exchange(part[axis], shape[axis]);
    if (part != shape) throw input_error("the tensors of the sequence differ in size on an axis other than {}", axis);
  }
  shape[axis] = total;

  const Tensor whole = allocate(first.dtype(), shape);
  if (whole.size() == 0) return whole;
  const Rows rows(whole, axis);
  std::byte* start = whole.mutable_data();
  for (const Any& item : tensors_in(sequence)) {
    check_for_stop();
    const int64_t bytes = Rows(item.tensor(), axis).bytes;
    for (int64_t row = 0; row < rows.count; ++row) {
      std::copy_n(item.tensor().data() + row * bytes, bytes, start + row * rows.bytes);
    }
    start += bytes;
  }
  return with_own_strings(whole);
}

/// Cuts along an axis into parts of the given lengths. Parts of length 1 may lose that axis.
Any split(const Tensor& whole, const Tensor& lengths, int64_t axis, int64_t keeps_axis) {
  check_axis(axis, whole.shape().size());
  const Rows rows(whole, axis);
  const std::byte* start = whole.data();
  int64_t left = whole.shape()[axis];
  const auto mismatch = [&] {
    return input_error("the lengths of the parts do not add up to {}", whole.shape()[axis]);
  };
  std::vector<Any> parts;
  for (const int64_t part_length : integers_of(lengths)) {
    if (part_length < 0 || part_length > left) throw mismatch();
    left -= part_length;
    check_for_stop();
    std::vector<int64_t> shape = whole.shape();
    shape[axis] = part_length;
    const Tensor part = allocate(whole.dtype(), shape);
    const int64_t bytes = Rows(part, axis).bytes;
    for (int64_t row = 0; row < rows.count && bytes > 0; ++row) {
      std::copy_n(start + row * rows.bytes, bytes, part.mutable_data() + row * bytes);
    }
    start += bytes;
    if (keeps_axis == 0) shape.erase(shape.begin() + axis);
    parts.emplace_back(with_own_strings(part).reshaped(shape));
  }
  if (left != 0) throw mismatch();
  return sequence_of(std::move(parts));
}

/// A map from `keys` to each row of a matrix.
Any zip(const Tensor& keys, const Tensor& rows) { return ffi::zipped_list({copy_of(keys), copy_of(rows)}); }

/// The value as a caller is given it: a tensor, a list or none, in memory of its own.
Any detach(const Any& value) {
  if (value.is_none()) return value;
  if (value.tag() == FERRULE_TENSOR) return copy_of(value.tensor());
  if (ffi::zipped_rows_of(value) != nullptr) return value;  // It owns its elements.
  std::vector<Any> copies;
  for (const Any& item : tensors_in(value)) copies.push_back(detach(item));
  return Any::list(std::move(copies));
}

Any unwrap(const Any& optional) {
  if (optional.is_none()) throw input_error("the optional value is empty");
  return optional;
}

Tensor scalar(DType dtype, int64_t value) { return Tensor::filled({}, Scalar::of_integer(dtype, value)); }

}  // namespace

bool is_sequence(const Any& value) {
  return value.tag() == FERRULE_LIST || value.type_name() == ffi::opaque_name<Sequence>();
}

std::span<const Any> tensors_in(const Any& sequence) {
  if (sequence.tag() != FERRULE_OPAQUE) return sequence.items();
  const Sequence& own = ffi::unpack<Sequence>(sequence);
  return std::span(*own.shared).first(own.count);
}

int64_t footprint_of(const Tensor& tensor) {
  size_t bytes = tensor.bytes() + bytes_for_each_tensor;
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) bytes += sizeof(std::string) + tensor.string_at(i).size();
  }
  return static_cast<int64_t>(bytes);
}

void add_sequence_functions(ffi::Registry& registry) {
  registry.add("library.sequence.construct", ffi::Function::packed(construct));
  registry.add("library.sequence.insert", insert);
  registry.add("library.sequence.append", append);
  registry.add("library.sequence.erase", erase);
  registry.add("library.sequence.at", at);
  registry.add("library.sequence.length", [](const Any& sequence) { return scalar(DType::I64, length(sequence)); });
  registry.add("library.sequence.concatenate", concatenate);
  registry.add("library.sequence.split", split);
  registry.add("library.sequence.zip", zip);

  registry.add("library.value.none", [] { return Any(); });
  registry.add("library.value.exists", [](const Any& value) { return scalar(DType::Bool, value.is_none() ? 0 : 1); });
  registry.add("library.value.rank", [](const Tensor& x) { return scalar(DType::I64, std::ssize(x.shape())); });
  registry.add("library.value.detach", detach);
  registry.add("library.value.unwrap", unwrap);
}

}  // namespace ferrule::runtime
