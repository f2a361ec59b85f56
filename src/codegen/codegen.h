#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "loop/stmt.h"
#include "target/target.h"

/// Turns loop IR into machine code. The work is done by libferrule_codegen.so (the folder llvm/), which the first call
/// loads from beside the calling binary, so a process that compiles nothing never loads LLVM.
namespace ferrule::codegen {

enum class Output : uint8_t {
  /// An ELF image with no undefined symbols. Its one export, `abi::entry_name`, is the module's first function.
  SharedObject,
  LlvmIr,    ///< Text for reading, after optimisation.
  Assembly,  ///< Text for reading.
};

struct Options {
  Output output = Output::SharedObject;
  /// The most threads to compile on, the caller's included. The result does not depend on it.
  int threads = 1;
  /// Has LLVM check the IR that it is given, which takes time.
  bool verify = false;
};

/// Calls may run side by side.
std::string compile(const loop::Module& module, const Target& target, const Options& options = {});

/// A module of PTX for each of the functions that `loop::outline_launches` has made.
std::vector<std::string> compile_for_gpu(std::span<const loop::Function> kernels, const Target& target,
                                         const Options& options = {});

/// Loads libferrule_codegen.so now, which takes as long as compiling a small model. `compile` would otherwise.
void load();

}  // namespace ferrule::codegen
