#pragma once

#include <compare>
#include <filesystem>
#include <string>
#include <typeinfo>
#include <vector>

namespace ferrule {

/// A handle, which is the same each time that one library is opened. It is false if there is no library.
class SharedLibrary {
 public:
  enum class Binding : bool { Now, OnFirstCall };

  /// A bare name is looked for among the system's libraries. Its symbols stay hidden from other libraries.
  static SharedLibrary open(const std::filesystem::path& path, Binding binding = Binding::Now);
  static SharedLibrary holding(const void* address);
  /// Why the last `open` or `find` of this thread failed.
  static std::string failure();
  /// Lets libraries that are opened later use the symbols of the one that holds `address`.
  static void publish(const void* address);

  explicit operator bool() const { return handle_ != nullptr; }
  auto operator<=>(const SharedLibrary&) const = default;

  /// Null if it has no such function.
  template <typename Function = void>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }
  void close();

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

/// The folder of the executable or shared library that holds Ferrule, with links resolved. What is loaded on demand is
/// found from there.
std::filesystem::path binary_folder();
/// The words that this process was started with.
std::vector<std::string> command_line();
/// The name of a type as the source spells it.
std::string readable_name(const std::type_info& type);

}  // namespace ferrule
