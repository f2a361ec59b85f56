#include <sys/random.h>

#include <cstdint>
#include <tuple>

/// The one function for which Debian's LLVM needs glibc 2.36. With this hidden copy, the wheel runs on 2.35.
extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  std::ignore = getrandom(&value, sizeof value, 0);  // LLVM uses it for the names of temporary files.
  return value;
}
