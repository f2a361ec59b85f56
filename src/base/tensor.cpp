#include "base/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"

namespace ferrule {
namespace {

alignas(buffer_alignment) constexpr std::byte no_elements[1] = {};

/// Copies the elements that `shape` and `strides` pick out of `from`, and returns the end of what it wrote.
template <size_t element_bytes>
std::byte* copy_strided(std::byte* to, const std::byte* from, std::span<const int64_t> shape,
                        std::span<const int64_t> strides) {
  const int64_t step = strides[0] * element_bytes;
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (shape.size() > 1) {
      to = copy_strided<element_bytes>(to, from + i * step, shape.subspan(1), strides.subspan(1));
    } else {
      std::memcpy(to, from + i * step, element_bytes);
      to += element_bytes;
    }
  }
  return to;
}

void require_on_host(const Tensor& tensor) {
  if (tensor.side() == Side::Device) throw input_error("expected a tensor on the host, got one on a GPU");
}

/// In IEEE 754's types, only NaN and infinity have an exponent of all ones.
template <typename Bits>
bool has_no_full_exponent(const Tensor& tensor) {
  const auto full = static_cast<Bits>(Scalar::of_real(tensor.dtype(), INFINITY).bits());
  int found = 0;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) found |= (tensor.get<Bits>(i) & full) == full ? 1 : 0;
  return found == 0;
}

}  // namespace

int64_t byte_size(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw input_error("the shape [{}] has a negative size", fmt::join(shape, ", "));
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = bytes_of(dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > max_tensor_bytes) {
      throw resource_error("a {} tensor of shape [{}] is past the limit of {} GiB", long_name_of(dtype),
                           fmt::join(shape, ", "), max_tensor_bytes >> 30);
    }
  }
  return bytes;
}

std::vector<int64_t> strides_of(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  // The other sizes of an empty tensor have no limit, so their product may overflow.
  if (std::ranges::count(shape, 0) > 0) return strides;
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, const void* data, std::shared_ptr<const void> owner, Side side)
    : dtype_(dtype),
      side_(side),
      shape_(std::move(shape)),
      size_(byte_size(dtype, shape_) / bytes_of(dtype)),
      data_(size_ == 0 ? no_elements : static_cast<const std::byte*>(data)),
      owner_(std::move(owner)) {}

Tensor Tensor::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = byte_size(dtype, shape);
  void* memory = std::aligned_alloc(buffer_alignment, (bytes / buffer_alignment + 1) * buffer_alignment);
  if (memory == nullptr) throw resource_error("could not allocate {} bytes for a tensor", bytes);
  return {dtype, std::move(shape), memory, std::shared_ptr<void>(memory, std::free)};
}

Tensor Tensor::filled(std::vector<int64_t> shape, Scalar value) {
  Tensor tensor = allocate(value.dtype(), std::move(shape));
  if (tensor.size() > 0) tensor.set(0, value);
  for (size_t done = bytes_of(value.dtype()); done < tensor.bytes(); done *= 2) {
    std::memcpy(tensor.mutable_data() + done, tensor.data(), std::min(done, tensor.bytes() - done));
  }
  return tensor;
}

Tensor Tensor::of_integers(std::span<const int64_t> values) {
  return Tensor(DType::I64, {std::ssize(values)}, values.data(), nullptr).copy();
}

Tensor Tensor::of_strings(std::vector<int64_t> shape, std::vector<std::string> strings) {
  struct Storage {
    std::vector<std::string> strings;
    std::vector<const std::string*> addresses;
  };
  const auto storage = std::make_shared<Storage>(Storage{std::move(strings), {}});
  for (const std::string& string : storage->strings) storage->addresses.push_back(&string);
  return Tensor(DType::String, {std::ssize(storage->strings)}, storage->addresses.data(), storage)
      .reshaped(std::move(shape));
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  Tensor result(dtype_, std::move(shape), data_, owner_, side_);
  if (result.size() != size_) {
    throw model_error("{} elements do not fill the shape [{}]", size_, fmt::join(result.shape(), ", "));
  }
  return result;
}

Tensor Tensor::transposed(std::span<const int64_t> permutation) const {
  require_on_host(*this);
  if (shape_.empty()) return copy();
  const std::vector<int64_t> own_strides = strides_of(shape_);
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  for (const int64_t axis : permutation) {
    shape.push_back(shape_[axis]);
    strides.push_back(own_strides[axis]);
  }
  const Tensor result = allocate(dtype_, shape);
  if (size_ == 0) return result;
  switch (bytes_of(dtype_)) {
    case 1: copy_strided<1>(result.mutable_data(), data_, shape, strides); break;
    case 2: copy_strided<2>(result.mutable_data(), data_, shape, strides); break;
    case 4: copy_strided<4>(result.mutable_data(), data_, shape, strides); break;
    default: copy_strided<8>(result.mutable_data(), data_, shape, strides);
  }
  return dtype_ == DType::String ? result.copy() : result;
}

Tensor Tensor::copy() const {
  require_on_host(*this);
  if (dtype_ == DType::String) {
    std::vector<std::string> strings(size_);
    for (int64_t i = 0; i < size_; ++i) strings[i] = string_at(i);
    return of_strings(shape_, std::move(strings));
  }
  Tensor result = allocate(dtype_, shape_);
  std::memcpy(result.mutable_data(), data_, bytes());
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (data_ == other.data_) return true;
  if (!*this || !other) return false;
  require_on_host(*this);
  require_on_host(other);
  if (dtype_ != DType::String) return std::memcmp(data_, other.data_, bytes()) == 0;
  for (int64_t i = 0; i < size_; ++i) {
    if (string_at(i) != other.string_at(i)) return false;
  }
  return true;
}

bool is_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return has_no_full_exponent<uint32_t>(tensor);
  if (tensor.dtype() == DType::F16 || tensor.dtype() == DType::BF16) return has_no_full_exponent<uint16_t>(tensor);
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real())) return false;
  }
  return true;
}

}  // namespace ferrule
