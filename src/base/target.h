#pragma once

#include <cstdint>
#include <string>

namespace ferrule {

/// The machine that code is generated for: what LLVM must be told, and the figures that tile sizes follow from.
struct Target {
  std::string name;      ///< As the user spells it: "host", "x86-64-v3".
  std::string triple;    ///< "x86_64-unknown-linux-gnu"
  std::string cpu;       ///< LLVM's name for the CPU.
  std::string features;  ///< LLVM's feature string, on top of what `cpu` implies.

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = 32 << 10;  ///< Of data, for one core.
  int64_t l2_bytes = 512 << 10;
};

}  // namespace ferrule
