// A header-only C++17 wrapper over the C interface. No C++ type crosses between a plugin and Ferrule, so the two may
// be built by different compilers.
//
//     FERRULE_PLUGIN(result) {
//       return ferrule::api::guarded(result, [] {
//         ferrule::api::register_function("demo.add", [](int a, int b) { return a + b; });
//       });
//     }
#ifndef FERRULE_CPP_API_H
#define FERRULE_CPP_API_H

#include <ferrule/plugin.h>

#include <array>
#include <functional>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace ferrule::api {

/// Thrown when a call fails. Thrown in a packed function, it reaches the caller with its status and message.
class Error : public std::runtime_error {
 public:
  Error(FerruleStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  FerruleStatus status() const { return status_; }

 private:
  FerruleStatus status_;
};

namespace detail {

/// Member by member: a 16-byte load of two narrower stores stalls the processor for longer than a call takes.
inline void assign(FerruleValue& to, const FerruleValue& from) {
  to.tag = from.tag;
  to.as.integer = from.as.integer;
}

}  // namespace detail

/// A FerruleValue that owns its reference.
class Value {
 public:
  Value() = default;
  /// From a bool, a number, text, a std::vector or std::optional of these, or a function or lambda on these.
  template <typename T>
  Value(T from);
  Value(const Value& other) : Value(borrow(other.raw_)) {}
  Value(Value&& other) noexcept { other.release(&raw_); }
  Value& operator=(Value other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Value() {
    if (raw_.tag >= FERRULE_STRING) ferrule_release(raw_);
  }

  /// Takes over the caller's reference.
  static Value adopt(const FerruleValue& raw) {
    Value value;
    detail::assign(value.raw_, raw);
    return value;
  }
  /// Takes a reference of its own.
  static Value borrow(const FerruleValue& raw) {
    if (raw.tag >= FERRULE_STRING) ferrule_retain(raw);
    return adopt(raw);
  }
  /// Shares the memory, which `owner` keeps alive.
  template <typename Owner>
  static Value tensor(const FerruleTensor& view, Owner owner);

  /// Hands the reference over, as a C callback does with its result.
  void release(FerruleValue* result) {
    detail::assign(*result, raw_);
    raw_.tag = FERRULE_NONE;
  }
  const FerruleValue& raw() const { return raw_; }
  bool is_none() const { return raw_.tag == FERRULE_NONE; }

  /// Throws if the value is something else. A std::string_view or FerruleTensor lives as long as the value.
  template <typename T>
  T as() const;

  /// Calls a function. With numbers and Values for arguments, the call allocates nothing.
  template <typename... Arguments>
  Value operator()(Arguments&&... arguments) const;

 private:
  FerruleValue raw_ = {};
};

/// Runs `body`, and turns what it throws into a status and a message, as C callers need.
template <typename Body>
FerruleStatus guarded(FerruleValue* result, const Body& body) noexcept {
  const auto fail = [result](FerruleStatus status, std::string_view message) {
    ferrule_make_string(message.data(), message.size(), result);
    return status;
  };
  try {
    body();
    return FERRULE_OK;
  } catch (const Error& error) {
    return fail(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return fail(FERRULE_RESOURCE_ERROR, "out of memory");
  } catch (const std::exception& exception) {
    return fail(FERRULE_INTERNAL_ERROR, exception.what());
  } catch (...) {
    return fail(FERRULE_INTERNAL_ERROR, "an exception of unknown type");
  }
}

namespace detail {

template <typename T, template <typename...> class Template>
inline constexpr bool is_a = false;
template <template <typename...> class Template, typename... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// Calls a function of the C interface whose last parameter is `result`.
template <typename Function, typename... Arguments>
Value checked(Function function, Arguments... arguments) {
  FerruleValue raw = {};
  const FerruleStatus status = function(arguments..., &raw);
  Value result = Value::adopt(raw);
  if (status != FERRULE_OK) throw Error(status, result.as<std::string>());
  return result;
}

[[noreturn]] inline void refuse(const std::string& expected) {
  throw Error(FERRULE_INPUT_ERROR, "expected " + expected);
}

template <typename T>
T read(const FerruleValue& raw) {
  if constexpr (std::is_same_v<T, Value>) {
    return Value::borrow(raw);
  } else if constexpr (std::is_same_v<T, bool>) {
    if (raw.tag != FERRULE_BOOL) refuse("a bool");
    return raw.as.integer != 0;
  } else if constexpr (std::is_integral_v<T>) {
    if (raw.tag != FERRULE_INT && raw.tag != FERRULE_BOOL) refuse("an int");
    const auto integer = static_cast<T>(raw.as.integer);
    const bool fits = static_cast<int64_t>(integer) == raw.as.integer && (std::is_signed_v<T> || raw.as.integer >= 0);
    if (!fits) refuse("an int in range, got " + std::to_string(raw.as.integer));
    return integer;
  } else if constexpr (std::is_floating_point_v<T>) {
    if (raw.tag != FERRULE_FLOAT && raw.tag != FERRULE_INT) refuse("a float");
    return raw.tag == FERRULE_INT ? static_cast<T>(raw.as.integer) : static_cast<T>(raw.as.real);
  } else if constexpr (std::is_same_v<T, FerruleTensor>) {
    FerruleTensor view;
    if (ferrule_view_tensor(raw, &view) == 0) refuse("a tensor of numbers");
    return view;
  } else if constexpr (is_a<T, std::optional>) {
    return raw.tag == FERRULE_NONE ? T() : T(std::in_place, read<typename T::value_type>(raw));
  } else if constexpr (is_a<T, std::vector>) {
    const FerruleValue* items = nullptr;
    size_t count = 0;
    if (ferrule_view_list(raw, &items, &count) == 0) refuse("a list");
    T list;
    for (size_t i = 0; i < count; ++i) list.push_back(read<typename T::value_type>(items[i]));
    return list;
  } else {
    static_assert(std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>, "no value has this type");
    const char* text = nullptr;
    size_t size = 0;
    if (ferrule_view_string(raw, &text, &size) == 0) refuse("a string");
    return T(text, size);
  }
}

template <typename T>
T read_argument(const FerruleValue* arguments, size_t index) {
  try {
    return read<T>(arguments[index]);
  } catch (const Error& error) {
    throw Error(error.status(), "argument " + std::to_string(index + 1) + ": " + error.what());
  }
}

template <typename Signature>
struct Packed;

template <typename Result, typename... Parameters>
struct Packed<std::function<Result(Parameters...)>> {
  template <typename Callable>
  static FerruleStatus callback(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
    return guarded(result, [&] {
      constexpr size_t expected = sizeof...(Parameters);
      if (count != expected) {
        refuse(std::to_string(expected) + (expected == 1 ? " argument" : " arguments") + ", got " +
               std::to_string(count));
      }
      call(*static_cast<Callable*>(state), arguments, std::index_sequence_for<Parameters...>()).release(result);
    });
  }

  template <typename Callable, size_t... index>
  static Value call(Callable& callable, [[maybe_unused]] const FerruleValue* arguments,
                    std::index_sequence<index...> /*indices*/) {
    // Braces read in order, so the first wrong argument is the one reported.
    std::tuple<std::decay_t<Parameters>...> values{read_argument<std::decay_t<Parameters>>(arguments, index)...};
    if constexpr (std::is_void_v<Result>) {
      std::apply(callable, std::move(values));
      return {};
    } else {
      return std::apply(callable, std::move(values));
    }
  }
};

template <typename T>
void destroy(void* state) {
  delete static_cast<T*>(state);
}

}  // namespace detail

template <typename T>
Value::Value(T from) {
  if constexpr (std::is_integral_v<T>) {
    raw_.tag = std::is_same_v<T, bool> ? FERRULE_BOOL : FERRULE_INT;
    raw_.as.integer = static_cast<int64_t>(from);
  } else if constexpr (std::is_floating_point_v<T>) {
    raw_.tag = FERRULE_FLOAT;
    raw_.as.real = static_cast<double>(from);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    const std::string_view text = from;
    *this = detail::checked(ferrule_make_string, text.data(), text.size());
  } else if constexpr (detail::is_a<T, std::optional>) {
    if (from) *this = Value(*std::move(from));
  } else if constexpr (detail::is_a<T, std::vector>) {
    std::vector<Value> owners;
    std::vector<FerruleValue> items;
    for (typename T::const_reference item : std::as_const(from)) items.push_back(owners.emplace_back(item).raw());
    *this = detail::checked(ferrule_make_list, items.data(), items.size());
  } else {
    using Packed = detail::Packed<decltype(std::function(from))>;
    *this = detail::checked(ferrule_make_function, Packed::template callback<T>, new T(std::move(from)),
                            detail::destroy<T>);
  }
}

template <typename Owner>
Value Value::tensor(const FerruleTensor& view, Owner owner) {
  return detail::checked(ferrule_make_tensor, &view, new Owner(std::move(owner)), detail::destroy<Owner>);
}

template <typename T>
T Value::as() const {
  return detail::read<T>(raw_);
}

template <typename... Arguments>
Value Value::operator()(Arguments&&... arguments) const {
  const std::array<Value, sizeof...(Arguments)> owners{Value(std::forward<Arguments>(arguments))...};
  std::array<FerruleValue, sizeof...(Arguments)> raw = {};
  for (size_t i = 0; i != raw.size(); ++i) detail::assign(raw[i], owners[i].raw());
  return detail::checked(ferrule_call, raw_, raw.data(), raw.size());
}

/// A name that is taken is an error, unless `may_override` is set.
inline void register_function(const std::string& name, const Value& function, bool may_override = false) {
  detail::checked(ferrule_register_function, name.c_str(), function.raw(), may_override ? 1 : 0);
}

/// None when nothing has the name.
inline Value get_function(const std::string& name) { return detail::checked(ferrule_get_function, name.c_str()); }

}  // namespace ferrule::api

#endif
