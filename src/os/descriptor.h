#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

namespace ferrule {

/// Owns a file descriptor. A negative number stands for a call that failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  /// It leads to what is open, whatever has been renamed since.
  std::string path() const { return "/proc/self/fd/" + std::to_string(number_); }
  /// Returns false if the system fails.
  [[nodiscard]] bool write_all(std::string_view bytes) const;

 private:
  int number_;
};

/// Why the last system call of this thread failed.
inline std::string system_failure() { return std::generic_category().message(errno); }

}  // namespace ferrule
