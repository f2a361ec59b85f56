#include "base/target.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ferrule {
namespace {

constexpr std::string_view x86_triple = "x86_64-unknown-linux-gnu";
constexpr std::string_view arm_triple = "aarch64-unknown-linux-gnu";

/// A level of an instruction set. Code is generated for a level and never for one model of CPU, so an artifact runs on
/// every machine of that level.
struct Level {
  std::string_view name;
  std::string_view triple;
  std::string_view cpu;
  std::string_view features;
  int vector_bytes;
  int vector_registers;
  bool has_fma;
  int64_t l2_bytes;
};

// For each architecture, the least capable first.
constexpr auto levels = std::to_array<Level>({
    {"x86-64-v2", x86_triple, "x86-64-v2", "+sse4.2", 16, 16, false, 256 << 10},
    {"x86-64-v3", x86_triple, "x86-64-v3", "+avx2,+fma,+f16c", 32, 16, true, 512 << 10},
    {"x86-64-v4", x86_triple, "x86-64-v4", "+avx2,+fma,+f16c,+avx512f", 64, 32, true, 1 << 20},
    {"armv8-a", arm_triple, "generic", "+neon", 16, 32, true, 512 << 10},
});

Target target_of(const Level& level) {
  return {.name = std::string(level.name),
          .triple = std::string(level.triple),
          .cpu = std::string(level.cpu),
          .features = std::string(level.features),
          .vector_bytes = level.vector_bytes,
          .vector_registers = level.vector_registers,
          .has_fma = level.has_fma,
          .l2_bytes = level.l2_bytes};
}

bool host_has(const Level& level) {
#if defined(__x86_64__)
  if (level.name == "x86-64-v2") return __builtin_cpu_supports("x86-64-v2") != 0;
  if (level.name == "x86-64-v3") return __builtin_cpu_supports("x86-64-v3") != 0;
  return level.name == "x86-64-v4" && __builtin_cpu_supports("x86-64-v4") != 0;
#else
  return level.triple == arm_triple;
#endif
}

Target host_target() {
  const auto best = std::find_if(levels.rbegin(), levels.rend(), host_has);
  if (best == levels.rend()) throw unsupported_error("this CPU lacks SSE4.2, which generated code needs");
  Target target = target_of(*best);
  target.name = "host";
  // Arm systems do not report these.
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  return target;
}

}  // namespace

Target target_named(std::string_view name) {
  if (name == "host") return host_target();
  std::string choices = "host";
  for (const Level& level : levels) {
    if (level.name == name) return target_of(level);
    choices += fmt::format(", {}", level.name);
  }
  throw input_error("there is no target named '{}'", name).with_help("choose one of " + choices);
}

std::vector<std::string> target_names() {
  std::vector<std::string> names = {"host"};
  for (const Level& level : levels) names.emplace_back(level.name);
  return names;
}

bool can_run(const Target& target) {
  return std::any_of(levels.begin(), levels.end(), [&](const Level& level) {
    return level.triple == target.triple && level.features == target.features && host_has(level);
  });
}

}  // namespace ferrule
