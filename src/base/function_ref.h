#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace ferrule {

/// A callable passed down the stack. It owns nothing, so it must not be stored.
template <typename Signature>
class FunctionRef;

template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename Callable>
    requires(!std::is_same_v<Callable, FunctionRef> && std::is_invocable_r_v<Result, const Callable&, Args...>)
  FunctionRef(const Callable& callable)
      : callable_(std::addressof(callable)), call_([](const void* erased, Args... args) -> Result {
          return static_cast<Result>((*static_cast<const Callable*>(erased))(std::forward<Args>(args)...));
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace ferrule
