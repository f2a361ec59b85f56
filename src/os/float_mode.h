#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace ferrule {

/// Sets this thread's floating-point mode for as long as it lives. Threads that start meanwhile inherit it.
class FloatMode {
 public:
  /// Results are rounded to nearest, and nothing traps.
  explicit FloatMode(bool flushes_subnormals) {
    const uint64_t mode = flushes_subnormals ? default_mode | flushing : default_mode;
    if (differ(callers_, mode)) write(mode);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (differ(callers_, read())) write(callers_);
  }

 private:
#if defined(__x86_64__)
  // MXCSR also holds the flags of the exceptions that have occurred.
  static constexpr uint64_t default_mode = _MM_MASK_MASK;
  static constexpr uint64_t flushing = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
  static constexpr uint64_t status_flags = _MM_EXCEPT_MASK;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<uint32_t>(mode)); }
#else
  static constexpr uint64_t default_mode = 0;
  static constexpr uint64_t flushing = 1 << 24;  // FPCR.FZ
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

/// IEEE 754's default arithmetic, which keeps subnormal numbers. The caller's mode may be any other, since
/// `torch.set_flush_denormal` and any library built with -ffast-math change it.
struct DefaultFloatMode : FloatMode {
  DefaultFloatMode() : FloatMode(/*flushes_subnormals=*/false) {}
};

}  // namespace ferrule
