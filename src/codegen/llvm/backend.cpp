// LLVM's C API cannot leave a pass out, so this file uses the C++ one.

#include "codegen/llvm/machine.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include <array>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

constexpr auto skipped_passes = std::to_array<llvm::StringRef>({
    // Strength reduction and what prepares for it: a third of the time, for what `address_by_depth` has already done.
    "loop-reduce",
    "canon-freeze",
    // These look for C library calls, and for intrinsics that are never emitted.
    "mergeicmps",
    "expand-memcmp",
    "partially-inline-libcalls",
    "replace-with-veclib",
    "lower-constant-intrinsics",
    "expand-reductions",
    "expand-large-div-rem",
    "expand-large-fp-convert",
    // This keeps constants in registers, which the tiles need for addresses.
    "consthoist",
    // This regroups chains of integer additions into trees, for which the tiles have no registers to spare.
    "machine-combiner",
});

class ShortPipeline : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info != nullptr && llvm::is_contained(skipped_passes, info->getPassArgument())) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }
};

}  // namespace

std::string run_backend(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType kind) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  ShortPipeline passes;
  const auto type = kind == LLVMAssemblyFile ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (reinterpret_cast<llvm::TargetMachine*>(machine)->addPassesToEmitFile(passes, stream, nullptr, type)) {
    throw internal_error("LLVM cannot write this kind of file");
  }
  passes.run(*llvm::unwrap(module));
  return std::string(bytes);
}

}  // namespace ferrule::codegen
