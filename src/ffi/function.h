#pragma once

#include <array>
#include <functional>
#include <tuple>

#include "ffi/convert.h"

namespace ferrule::ffi {

using Arguments = std::span<const Any>;

/// For a `catch (...)` block: whatever was thrown, as an Error.
Error current_error();
/// For a `catch (...)` block at the C boundary: puts the message in `result` and returns the error's kind.
FerruleStatus report_exception(FerruleValue* result) noexcept;

/// A packed function: a counted handle on code that takes and returns values, in whatever language it was written.
///
///     const Function repeat = Function::typed([](const std::string& text, int times) { ... });
///     const auto text = repeat.call<std::string>("ab", 3);
class Function {
 public:
  Function() = default;
  /// Takes over `state`.
  Function(FerruleCallback callback, void* state, FerruleDeleter deleter);
  /// Throws an input error unless the value is a function.
  explicit Function(Any value);

  /// From a callable `Any(Arguments)` that looks at its own arguments.
  template <typename Callable>
  static Function packed(Callable callable);
  /// From an ordinary function or lambda. The count and types of the arguments are checked on each call.
  template <typename Callable>
  static Function typed(Callable callable);

  explicit operator bool() const { return !value_.is_none(); }
  const Any& value() const { return value_; }

  /// The call itself allocates nothing. A failure in the callee is thrown as an Error of its kind.
  Any call_packed(Arguments arguments) const;

  /// Packs the arguments on the stack, and unpacks the result.
  template <typename Result = Any, typename... Args>
  Result call(Args&&... args) const {
    const std::array<Any, sizeof...(Args)> arguments{pack(std::forward<Args>(args))...};
    const Any result = call_packed(arguments);
    if constexpr (!std::is_void_v<Result>) return unpack<Result>(result);
  }

 private:
  Any value_;
};

template <>
struct Convert<Function> {
  static Any pack(const Function& function) { return function.value(); }
  static Function unpack(const Any& any) { return Function(any); }
};

namespace detail {

void check_count(size_t given, size_t expected);
Error at_argument(const Error& error, size_t index);

template <typename Parameter>
decltype(auto) unpack_argument(Arguments arguments, size_t index) {
  try {
    return unpack<Parameter>(arguments[index]);
  } catch (const Error& error) {
    throw at_argument(error, index);
  }
}

/// The null pointer to a std::function serves only to name the callable's signature.
template <typename Callable, typename Result, typename... Parameters, size_t... index>
Any call_typed(const Callable& callable, Arguments arguments, std::function<Result(Parameters...)>* /*signature*/,
               std::index_sequence<index...> /*indices*/) {
  check_count(arguments.size(), sizeof...(Parameters));
  // Braces unpack in order, so the first wrong argument is the one reported.
  std::tuple<decltype(unpack<Parameters>(arguments[index]))...> unpacked{
      unpack_argument<Parameters>(arguments, index)...};
  if constexpr (std::is_void_v<Result>) {
    std::apply(callable, std::move(unpacked));
    return {};
  } else {
    return pack(std::apply(callable, std::move(unpacked)));
  }
}

template <typename Result, typename... Parameters>
constexpr auto indices_of(std::function<Result(Parameters...)>* /*signature*/) {
  return std::index_sequence_for<Parameters...>();
}

}  // namespace detail

template <typename Callable>
Function Function::packed(Callable callable) {
  const auto callback = [](void* state, const FerruleValue* arguments, size_t count,
                           FerruleValue* result) -> FerruleStatus {
    try {
      *result = Any((*static_cast<const Callable*>(state))(Any::borrow(arguments, count))).release();
      return FERRULE_OK;
    } catch (...) {
      return report_exception(result);
    }
  };
  return {callback, new Callable(std::move(callable)), [](void* state) { delete static_cast<Callable*>(state); }};
}

template <typename Callable>
Function Function::typed(Callable callable) {
  using Signature = decltype(std::function(callable));
  return packed([callable = std::move(callable)](Arguments arguments) {
    constexpr Signature* signature = nullptr;
    return detail::call_typed(callable, arguments, signature, detail::indices_of(signature));
  });
}

}  // namespace ferrule::ffi
