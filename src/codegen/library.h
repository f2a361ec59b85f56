#pragma once

#include "codegen/codegen.h"

/// The exports of libferrule_codegen.so, which do what codegen.h promises. Both sides come from one
/// build, so C++ objects and exceptions cross as they are.
extern "C" [[gnu::visibility("default")]] void ferrule_generate_code(const ferrule::loop::Module& module,
                                                                     const ferrule::Target& target,
                                                                     const ferrule::codegen::Options& options,
                                                                     std::string& result);
extern "C" [[gnu::visibility("default")]] void ferrule_generate_ptx(std::span<const ferrule::loop::Function> kernels,
                                                                    const ferrule::Target& target,
                                                                    const ferrule::codegen::Options& options,
                                                                    std::vector<std::string>& result);
