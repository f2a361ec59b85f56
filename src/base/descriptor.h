#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace ferrule {

/// Owns a file descriptor. A negative number stands for a call that failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

/// Why the last system call of this thread failed.
inline std::string system_failure() { return std::generic_category().message(errno); }

}  // namespace ferrule
