#include <cstdint>
#include <random>

/// The one function for which Debian's LLVM needs glibc 2.36. With this hidden copy, the wheel runs on 2.35. LLVM uses
/// it for the names of temporary files.
extern "C" uint32_t arc4random() noexcept { return std::random_device("/dev/urandom")(); }
