#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ferrule {

/// Gives this thread IEEE 754's default arithmetic for as long as it lives: subnormal numbers are kept, results are
/// rounded to nearest, and nothing traps. The caller's mode may be any other, since `torch.set_flush_denormal` and any
/// library built with -ffast-math change it. Threads that start meanwhile inherit the default.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (differ(callers_, default_mode)) write(default_mode);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (differ(callers_, read())) write(callers_);
  }

 private:
#if defined(__x86_64__)
  // MXCSR also holds the flags of the exceptions that have occurred.
  static constexpr uint64_t default_mode = _MM_MASK_MASK;
  static constexpr uint64_t status_flags = _MM_EXCEPT_MASK;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<uint32_t>(mode)); }
#else
  static constexpr uint64_t default_mode = 0;
  static constexpr uint64_t status_flags = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  static bool differ(uint64_t a, uint64_t b) { return ((a ^ b) & ~status_flags) != 0; }

  uint64_t callers_ = read();
};

}  // namespace ferrule
