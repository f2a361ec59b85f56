#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/scalar.h"

namespace ferrule {

/// Memory that Ferrule allocates starts on a cache line, which also suits the widest vectors.
inline constexpr size_t buffer_alignment = 64;
inline constexpr size_t max_rank = 32;
inline constexpr int64_t max_tensor_bytes = int64_t{1} << 40;

/// Throws if a size is negative or the total is past `max_tensor_bytes`.
int64_t byte_size(DType dtype, std::span<const int64_t> shape);

/// Whose memory: that of the host, or that of the process's GPU.
enum class Side : uint8_t { Host, Device };

/// A dense row-major array. Copies share the elements. Those of a tensor on the device cannot be read here: it has only
/// its type, shape and address.
class Tensor {
 public:
  Tensor() = default;
  /// Views memory that `owner` keeps alive (or the caller, if it is null). The memory may be unaligned and read-only.
  Tensor(DType dtype, std::vector<int64_t> shape, const void* data, std::shared_ptr<const void> owner,
         Side side = Side::Host);

  /// Aligned and not initialised.
  static Tensor allocate(DType dtype, std::vector<int64_t> shape);
  static Tensor filled(std::vector<int64_t> shape, Scalar value);
  static Tensor of_integers(std::span<const int64_t> values);
  static Tensor of_strings(std::vector<int64_t> shape, std::vector<std::string> strings);

  explicit operator bool() const { return data_ != nullptr; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * bytes_of(dtype_); }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  Side side() const { return side_; }

  const std::byte* data() const { return data_; }
  /// For whoever allocated the tensor, before it is shared.
  template <typename T = std::byte>
  T* mutable_data() const {
    return reinterpret_cast<T*>(const_cast<std::byte*>(data_));
  }

  /// Element `i` in row-major order. These are safe on unaligned memory.
  template <typename T>
  T get(int64_t i) const {
    T value;
    std::memcpy(&value, data_ + i * sizeof(T), sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
    return value;
  }
  Scalar at(int64_t i) const { return Scalar::load(dtype_, data_ + i * bytes_of(dtype_)); }
  const std::string& string_at(int64_t i) const { return *get<const std::string*>(i); }
  void set(int64_t i, Scalar value) const { value.cast(dtype_).store(mutable_data() + i * bytes_of(dtype_)); }

  /// The same elements under another shape of equal size.
  Tensor reshaped(std::vector<int64_t> shape) const;
  /// A copy whose axis `i` is this tensor's axis `permutation[i]`.
  Tensor transposed(std::span<const int64_t> permutation) const;
  /// An aligned copy that owns its elements.
  Tensor copy() const;

  /// Same type, shape and bits (or text).
  bool operator==(const Tensor& other) const;

 private:
  DType dtype_ = DType::F32;
  Side side_ = Side::Host;
  std::vector<int64_t> shape_;
  int64_t size_ = 0;
  const std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// The step in elements along each axis of a dense row-major array.
std::vector<int64_t> strides_of(std::span<const int64_t> shape);

/// Whether no element is NaN or infinite.
bool is_finite(const Tensor& tensor);

}  // namespace ferrule
