#pragma once

#include "os/cpu.h"

/// The runtime is built for the oldest processors. A few short loops are also built for wider vectors.
namespace ferrule::runtime {

#ifdef __x86_64__
inline const bool host_has_avx512 = host_has("avx512f");
inline const bool host_has_avx2 = host_has("avx2");

[[gnu::target("avx512f"), gnu::flatten]] auto call_with_avx512(const auto& loop) { return loop(); }
[[gnu::target("avx2"), gnu::flatten]] auto call_with_avx2(const auto& loop) { return loop(); }
#endif

/// Returns `loop()`, which is compiled once for each width. It is vectorised where its inner loops have fixed lengths
/// and no branches. A file that multiplies floats in it must turn contraction off, so that all widths round alike.
auto with_widest_vectors(const auto& loop) {
#ifdef __x86_64__
  if (host_has_avx512) return call_with_avx512(loop);
  if (host_has_avx2) return call_with_avx2(loop);
#endif
  return loop();
}

}  // namespace ferrule::runtime
