#pragma once

#include <map>
#include <mutex>

#include "ffi/function.h"

namespace ferrule::ffi {

/// Packed functions by name. Safe under threads. A function that was handed out stays valid after its name is removed
/// or overridden.
///
/// A name's prefix says what the function is for: "pass.fold-constants", "importer.onnx".
class Registry {
 public:
  enum class IfPresent : uint8_t { Fail, Override };

  Registry() = default;
  Registry(const Registry& other);
  Registry& operator=(const Registry&) = delete;

  void add(std::string name, Function function, IfPresent if_present = IfPresent::Fail);
  /// Registers an ordinary function or lambda.
  template <typename Callable>
  void add(std::string name, Callable callable, IfPresent if_present = IfPresent::Fail) {
    add(std::move(name), Function::typed(std::move(callable)), if_present);
  }

  /// An empty function when nothing has the name.
  Function find(std::string_view name) const;
  /// Throws an input error that lists the near matches when nothing has the name.
  Function get(std::string_view name) const;
  /// Returns whether something had the name.
  bool remove(std::string_view name);
  /// The names that start with `prefix`, sorted, with the prefix taken off.
  std::vector<std::string> names(std::string_view prefix = "") const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Function, std::less<>> functions_;
};

/// The registry that the C interface and the Python package share. It starts empty.
Registry& process_registry();

}  // namespace ferrule::ffi
