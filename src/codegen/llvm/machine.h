#pragma once

#include <llvm-c/TargetMachine.h>

#include <string>
#include <vector>

#include "codegen/codegen.h"
#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// LLVM's optimiser and code generator for one target. It is slow to set up, so a thread keeps one for all its modules.
class Machine {
 public:
  /// Cold code is translated as it stands, as quickly as LLVM can.
  Machine(const Target& target, bool is_cold);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { LLVMDisposeTargetMachine(machine_); }

  /// To be called on a module before anything is emitted into it.
  void prepare(const Ir& ir) const;
  /// An object file, or the text that the options ask for.
  std::string translate(Ir& ir, const Options& options) const;

 private:
  void optimise(const Ir& ir) const;

  LLVMTargetMachineRef machine_;
  bool is_cold_;
};

/// As LLVMTargetMachineEmitToMemoryBuffer, without the passes that take long and do nothing for Ferrule's code.
std::string run_backend(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType kind);

/// Links object files into a shared object, and fails if any symbol is left undefined. It needs no writable folder.
/// lld resets LLVM's global options, so nothing else may be using LLVM meanwhile.
std::string link_shared_object(const std::vector<std::string>& objects);

}  // namespace ferrule::codegen
