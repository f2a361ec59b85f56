#include "os/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "Ferrule runs on x86-64 and AArch64"
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <string>

#include "os/fork.h"

namespace ferrule {
namespace {

#if defined(__x86_64__)

constexpr std::string_view triple = x86_triple;

/// The results of cpuid that hold feature flags.
enum Word : uint8_t { Leaf1Ecx, Leaf7Ebx, Leaf7Ecx, Leaf7Sub1Eax, Extended1Ecx, WordCount };

/// The bits of XCR0 that say which registers the kernel saves.
constexpr uint32_t ymm_state = 0x06;
constexpr uint32_t zmm_state = 0xe6;

struct Flag {
  std::string_view name;
  Word word;
  uint32_t mask;
  uint32_t state = 0;
};

constexpr auto flags = std::to_array<Flag>({
    {"sse3", Leaf1Ecx, bit_SSE3},
    {"ssse3", Leaf1Ecx, bit_SSSE3},
    {"sse4.1", Leaf1Ecx, bit_SSE4_1},
    {"sse4.2", Leaf1Ecx, bit_SSE4_2},
    {"popcnt", Leaf1Ecx, bit_POPCNT},
    {"cx16", Leaf1Ecx, bit_CMPXCHG16B},
    {"sahf", Extended1Ecx, bit_LAHF_LM},
    {"avx", Leaf1Ecx, bit_AVX, ymm_state},
    {"avx2", Leaf7Ebx, bit_AVX2, ymm_state},
    {"fma", Leaf1Ecx, bit_FMA, ymm_state},
    {"f16c", Leaf1Ecx, bit_F16C, ymm_state},
    {"bmi", Leaf7Ebx, bit_BMI},
    {"bmi2", Leaf7Ebx, bit_BMI2},
    {"lzcnt", Extended1Ecx, bit_LZCNT},
    {"movbe", Leaf1Ecx, bit_MOVBE},
    {"xsave", Leaf1Ecx, bit_XSAVE},
    {"avxvnni", Leaf7Sub1Eax, bit_AVXVNNI, ymm_state},
    {"avx512f", Leaf7Ebx, bit_AVX512F, zmm_state},
    {"avx512bw", Leaf7Ebx, bit_AVX512BW, zmm_state},
    {"avx512cd", Leaf7Ebx, bit_AVX512CD, zmm_state},
    {"avx512dq", Leaf7Ebx, bit_AVX512DQ, zmm_state},
    {"avx512vl", Leaf7Ebx, bit_AVX512VL, zmm_state},
    {"avx512vnni", Leaf7Ecx, bit_AVX512VNNI, zmm_state},
    {"avx512bf16", Leaf7Sub1Eax, bit_AVX512BF16, zmm_state},
});

struct Registers {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Zeros for a leaf that the CPU does not have.
Registers cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Registers result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

struct Cpu {
  std::array<uint32_t, WordCount> words{};
  uint32_t state = 0;
  uint32_t amd_family = 0;

  Cpu() {
    const Registers leaf1 = cpuid(1);
    const Registers leaf7 = cpuid(7);
    if (cpuid(0).ebx == signature_AMD_ebx) amd_family = (leaf1.eax >> 8 & 0xf) + (leaf1.eax >> 20 & 0xff);
    words = {leaf1.ecx, leaf7.ebx, leaf7.ecx, leaf7.eax >= 1 ? cpuid(7, 1).eax : 0, cpuid(0x80000001).ecx};
    if ((words[Leaf1Ecx] & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
  }
};

const Cpu& this_cpu() {
  const ForkDelay delay;
  static const Cpu cpu;  // In a virtual machine, each cpuid is a trap.
  return cpu;
}

bool is_set(const Flag& flag) {
  const Cpu& cpu = this_cpu();
  return (cpu.words[flag.word] & flag.mask) != 0 && (cpu.state & flag.state) == flag.state;
}

std::string_view core_name() {
  const uint32_t family = this_cpu().amd_family;
  if (family == 0x19) return host_has("avx512f") ? "znver4" : "znver3";
  return family == 0x1a ? "znver5" : "";
}

#else

constexpr std::string_view triple = arm_triple;

std::string_view core_name() { return {}; }

struct Flag {
  std::string_view name;
  uint64_t word;
  uint64_t mask;
};

constexpr auto flags = std::to_array<Flag>({
    {"neon", AT_HWCAP, HWCAP_ASIMD},
    {"dotprod", AT_HWCAP, HWCAP_ASIMDDP},
    {"bf16", AT_HWCAP2, HWCAP2_BF16},
});

bool is_set(const Flag& flag) { return (getauxval(flag.word) & flag.mask) != 0; }

#endif

}  // namespace

std::string_view host_triple() { return triple; }

bool host_has(std::string_view feature) {
  return std::ranges::any_of(flags, [&](const Flag& flag) { return flag.name == feature && is_set(flag); });
}

std::string_view host_core() { return core_name(); }

int64_t host_cache_bytes(int level) {
  // An Arm system's first core is often its smallest, if it reports sizes at all.
  if (triple != x86_triple) return 0;
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int own_level = 0;
    std::string type;
    int64_t kib = 0;
    if (!(std::ifstream(folder + "/level") >> own_level)) return 0;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kib;
    if (own_level == level && type != "Instruction") return kib << 10;
  }
}

}  // namespace ferrule
