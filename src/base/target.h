#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// The machine that code is generated for: what LLVM must be told, and the figures that tile sizes follow from.
struct Target {
  std::string name;      ///< As the user spells it: "host", "x86-64-v3".
  std::string triple;    ///< "x86_64-unknown-linux-gnu"
  std::string cpu;       ///< LLVM's name for the baseline CPU.
  std::string features;  ///< The vector extensions, as LLVM spells them: "+avx2,+fma".

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = 32 << 10;  ///< Of data, for one core.
  int64_t l2_bytes = 512 << 10;
};

/// Throws an input error for a name that is not among `target_names()`.
Target target_named(std::string_view name);
std::vector<std::string> target_names();

/// Whether this machine has every instruction that code for `target` may use. Only `triple` and `features` are read.
bool can_run(const Target& target);

}  // namespace ferrule
