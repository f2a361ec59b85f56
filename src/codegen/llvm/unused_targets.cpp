// For link-time optimisation, which Ferrule never asks for, lld sets up every target that LLVM has. These empty
// functions keep the others out of the library, which halves its size and the time that it takes to load.

#define FERRULE_LEAVE_OUT(name)                         \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}

FERRULE_LEAVE_OUT(AMDGPU)
FERRULE_LEAVE_OUT(ARM)
FERRULE_LEAVE_OUT(AVR)
FERRULE_LEAVE_OUT(BPF)
FERRULE_LEAVE_OUT(Hexagon)
FERRULE_LEAVE_OUT(Lanai)
FERRULE_LEAVE_OUT(LoongArch)
FERRULE_LEAVE_OUT(M68k)
FERRULE_LEAVE_OUT(Mips)
FERRULE_LEAVE_OUT(MSP430)
FERRULE_LEAVE_OUT(PowerPC)
FERRULE_LEAVE_OUT(RISCV)
FERRULE_LEAVE_OUT(Sparc)
FERRULE_LEAVE_OUT(SystemZ)
FERRULE_LEAVE_OUT(VE)
FERRULE_LEAVE_OUT(WebAssembly)
FERRULE_LEAVE_OUT(XCore)
FERRULE_LEAVE_OUT(Xtensa)
