#pragma once

#include "base/function_ref.h"
#include "codegen/codegen.h"

namespace ferrule::codegen {

/// The library has its own copy of `base`, so it reaches the state of the program that loaded it through these.
struct Host {
  void (*cancellation_point)();
  /// Does the work under a ForkDelay.
  void (*delaying_forks)(FunctionRef<void()> work);
};

}  // namespace ferrule::codegen

/// The exports of libferrule_codegen.so, which do what codegen.h promises. Both sides come from one
/// build, so C++ objects and exceptions cross as they are.
extern "C" [[gnu::visibility("default")]] void ferrule_generate_code(const ferrule::loop::Module& module,
                                                                     const ferrule::Target& target,
                                                                     const ferrule::codegen::Options& options,
                                                                     const ferrule::codegen::Host& host,
                                                                     std::string& result);
extern "C" [[gnu::visibility("default")]] void ferrule_generate_ptx(std::span<const ferrule::loop::Function> kernels,
                                                                    const ferrule::Target& target,
                                                                    const ferrule::codegen::Options& options,
                                                                    const ferrule::codegen::Host& host,
                                                                    std::vector<std::string>& result);
