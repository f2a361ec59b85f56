#include "codegen/llvm/machine.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <mutex>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

/// The generators write explicit vector code, so LLVM's vectorisers and unrollers would only take time.
constexpr const char* cpu_pipeline = "function(sroa,early-cse)";
/// Code for a GPU is scalar. Once short loops are unrolled and alignments known, the back end joins neighbouring loads.
constexpr const char* gpu_pipeline =
    "function(nvvm-intr-range,sroa,early-cse,simplifycfg,loop(loop-unroll-full),sroa,infer-address-spaces,early-cse,"
    "instcombine<no-verify-fixpoint>,simplifycfg,infer-alignment)";

std::string take_message(char* message) {
  std::string text = message == nullptr ? "" : message;
  LLVMDisposeMessage(message);
  return text;
}

void initialise_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // LLVM would print the message and end the process if this returned.
  LLVMInstallFatalErrorHandler([](const char* reason) { throw internal_error("LLVM failed: {}", reason); });
}

/// Keeps errors in the string that `errors` points to, and drops remarks and warnings.
void collect_diagnostic(LLVMDiagnosticInfoRef diagnostic, void* errors) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  *static_cast<std::string*>(errors) += take_message(LLVMGetDiagInfoDescription(diagnostic));
}

std::string llvm_features(const Target& target) {
  // A GPU's architecture comes last, and says nothing of the host.
  const std::string features =
      target.features.substr(0, has_gpu(target) ? target.features.rfind(',') : std::string::npos);
  // Early Cortex-A53s miscompute a 64-bit multiply-add that directly follows a load. They have no dot product.
  const bool may_be_a53 = has_feature(target, "neon") && !has_feature(target, "dotprod");
  return may_be_a53 ? features + ",+fix-cortex-a53-835769" : features;
}

void verify(const Ir& ir) {
  char* message = nullptr;
  const bool is_broken = LLVMVerifyModule(ir.module(), LLVMReturnStatusAction, &message) != 0;
  const std::string faults = take_message(message);
  if (is_broken) throw internal_error("the LLVM IR is not valid: {}", faults);
}

}  // namespace

Machine::Machine(const Target& target, bool is_cold) : is_cold_(is_cold) {
  static std::once_flag initialised;
  std::call_once(initialised, initialise_llvm);

  LLVMTargetRef architecture = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(target.triple.c_str(), &architecture, &message) != 0) {
    throw unsupported_error("cannot generate code for {}: {}", target.name, take_message(message));
  }
  machine_ =
      LLVMCreateTargetMachine(architecture, target.triple.c_str(), target.cpu.c_str(), llvm_features(target).c_str(),
                              is_cold ? LLVMCodeGenLevelNone : LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall);
}

void Machine::prepare(const Ir& ir) const {
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine_);
  LLVMSetModuleDataLayout(ir.module(), layout);
  LLVMDisposeTargetData(layout);
}

std::string Machine::translate(Ir& ir, const Options& options) const {
  if (options.verify) verify(ir);
  std::string errors;
  LLVMContextSetDiagnosticHandler(ir.context(), collect_diagnostic, &errors);
  std::string result;
  try {
    if (!is_cold_) optimise(ir);
    result = options.output == Output::LlvmIr
                 ? take_message(LLVMPrintModuleToString(ir.module()))
                 : run_backend(machine_, ir.module(),
                               options.output == Output::Assembly ? LLVMAssemblyFile : LLVMObjectFile);
  } catch (...) {
    ir.abandon();
    throw;
  }
  if (!errors.empty()) throw internal_error("LLVM failed: {}", errors);
  return result;
}

void Machine::optimise(const Ir& ir) const {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef failure = LLVMRunPasses(ir.module(), ir.is_gpu() ? gpu_pipeline : cpu_pipeline, machine_, options);
  LLVMDisposePassBuilderOptions(options);
  if (failure == nullptr) return;
  char* message = LLVMGetErrorMessage(failure);
  const std::string cause = message;
  LLVMDisposeErrorMessage(message);
  throw internal_error("LLVM failed: {}", cause);
}

}  // namespace ferrule::codegen
