#pragma once

#include <ferrule/c_api.h>

#include <atomic>
#include <concepts>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/tensor.h"

/// What every value that lives on the heap starts with.
struct FerruleObject {
  virtual ~FerruleObject() = default;
  std::atomic<int64_t> references = 1;
};

namespace ferrule::ffi {

/// A FerruleValue that owns its reference. The two have one layout, so arguments cross the C interface as they are.
class Any {
 public:
  Any() = default;
  template <std::same_as<bool> Bool>
  Any(Bool value) : raw_{FERRULE_BOOL, {.integer = value}} {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Any(Integer value) : raw_{FERRULE_INT, {.integer = static_cast<int64_t>(value)}} {}
  Any(double value) : raw_{FERRULE_FLOAT, {.real = value}} {}
  Any(std::string text);
  Any(std::string_view text) : Any(std::string(text)) {}
  Any(const char* text) : Any(std::string(text)) {}
  Any(Tensor tensor);
  static Any list(std::vector<Any> items);
  /// An object that only those who know `type` look into.
  static Any opaque(std::string type, std::shared_ptr<void> object);

  Any(const Any& other) : raw_(other.raw_) {
    if (is_object()) raw_.as.object->references.fetch_add(1, std::memory_order_relaxed);
  }
  Any(Any&& other) noexcept : raw_(other.release()) {}
  Any& operator=(Any other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Any() {
    if (is_object()) drop_reference();
  }

  /// Takes over the caller's reference.
  static Any adopt(FerruleValue raw) {
    Any any;
    any.raw_ = raw;
    return any;
  }
  static std::span<const Any> borrow(const FerruleValue* values, size_t count) {
    return {reinterpret_cast<const Any*>(values), count};
  }
  /// Hands the reference to the caller.
  FerruleValue release() { return std::exchange(raw_, {}); }
  const FerruleValue& raw() const { return raw_; }

  int32_t tag() const { return raw_.tag; }
  bool is_none() const { return tag() == FERRULE_NONE; }
  /// "int", "tensor", or the type of an opaque object.
  std::string_view type_name() const;

  /// These throw an input error if the value is something else. A bool is also an integer, and an integer a real.
  bool boolean() const;
  int64_t integer() const;
  double real() const;
  const std::string& string() const;
  const Tensor& tensor() const;
  std::span<const Any> items() const;
  const std::shared_ptr<void>& object(std::string_view type) const;

  /// Throws the error for a value that is not what was expected.
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  bool is_object() const { return tag() >= FERRULE_STRING; }
  void drop_reference() const noexcept;

  FerruleValue raw_ = {};
};

static_assert(sizeof(Any) == sizeof(FerruleValue) && std::is_standard_layout_v<Any>);

}  // namespace ferrule::ffi
