#pragma once

#include <optional>
#include <type_traits>
#include <typeinfo>

#include "base/error.h"
#include "ffi/any.h"
#include "os/shared_library.h"

/// How C++ types travel as values. Numbers, strings, tensors, functions, vectors and optionals are what one would
/// expect. Any other class, or a shared_ptr to one, travels as an opaque object named after the class.
namespace ferrule::ffi {

template <typename T>
const std::string& opaque_name() {
  static const std::string name = readable_name(typeid(T));
  return name;
}

/// `pack` makes a value from a T. `unpack` gives the T back, by reference where the value holds one.
template <typename T>
struct Convert {
  static_assert(std::is_class_v<T>, "this type cannot be passed to a packed function");
  static Any pack(T object) { return Any::opaque(opaque_name<T>(), std::make_shared<T>(std::move(object))); }
  static T& unpack(const Any& any) { return *static_cast<T*>(any.object(opaque_name<T>()).get()); }
};

template <typename T>
Any pack(T&& value) {
  return Convert<std::decay_t<T>>::pack(std::forward<T>(value));
}

template <typename T>
decltype(auto) unpack(const Any& any) {
  return Convert<std::remove_cvref_t<T>>::unpack(any);
}

/// For the types that Any holds as they are.
template <typename T, auto accessor>
struct Direct {
  static Any pack(T value) { return Any(std::move(value)); }
  static decltype(auto) unpack(const Any& any) { return (any.*accessor)(); }
};

// clang-format off
template <> struct Convert<bool> : Direct<bool, &Any::boolean> {};
template <> struct Convert<float> : Direct<float, &Any::real> {};
template <> struct Convert<double> : Direct<double, &Any::real> {};
template <> struct Convert<std::string> : Direct<std::string, &Any::string> {};
template <> struct Convert<std::string_view> : Direct<std::string_view, &Any::string> {};
template <> struct Convert<Tensor> : Direct<Tensor, &Any::tensor> {};
// clang-format on

template <>
struct Convert<Any> {
  static Any pack(Any any) { return any; }
  static const Any& unpack(const Any& any) { return any; }  // NOLINT(bugprone-return-const-ref-from-parameter)
};

template <>
struct Convert<const char*> {
  static Any pack(const char* text) { return text; }
  static const char* unpack(const Any& any) { return any.string().c_str(); }
};

template <std::integral T>
struct Convert<T> {
  static Any pack(T value) { return value; }
  static T unpack(const Any& any) {
    const int64_t value = any.integer();
    if (!std::in_range<T>(value)) {
      throw input_error("{} is out of range, which is {} to {}", value, std::numeric_limits<T>::min(),
                        std::numeric_limits<T>::max());
    }
    return static_cast<T>(value);
  }
};

template <typename T>
struct Convert<std::vector<T>> {
  static Any pack(std::vector<T> values) {
    std::vector<Any> items;
    items.reserve(values.size());
    for (auto&& value : values) items.push_back(Convert<T>::pack(std::move(value)));
    return Any::list(std::move(items));
  }
  static std::vector<T> unpack(const Any& any) {
    std::vector<T> values;
    for (const Any& item : any.items()) values.emplace_back(Convert<T>::unpack(item));
    return values;
  }
};

template <typename T>
struct Convert<std::optional<T>> {
  static Any pack(std::optional<T> value) { return value ? Convert<T>::pack(*std::move(value)) : Any(); }
  static std::optional<T> unpack(const Any& any) {
    return any.is_none() ? std::nullopt : std::optional<T>(Convert<T>::unpack(any));
  }
};

/// Shares the object with the callee, which may take it as a shared_ptr or a reference.
template <typename T>
struct Convert<std::shared_ptr<T>> {
  using Object = std::remove_const_t<T>;
  static Any pack(const std::shared_ptr<T>& object) {
    return object ? Any::opaque(opaque_name<Object>(), std::const_pointer_cast<Object>(object)) : Any();
  }
  static std::shared_ptr<T> unpack(const Any& any) {
    return any.is_none() ? nullptr : std::static_pointer_cast<T>(any.object(opaque_name<Object>()));
  }
};

}  // namespace ferrule::ffi
