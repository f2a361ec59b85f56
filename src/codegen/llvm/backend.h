#pragma once

#include <llvm-c/TargetMachine.h>

#include <string>

namespace ferrule::codegen {

/// As LLVMTargetMachineEmitToMemoryBuffer, without the passes that take long and do nothing for Ferrule's code.
std::string run_backend(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType kind);

}  // namespace ferrule::codegen
