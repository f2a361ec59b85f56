#pragma once

#include "codegen/codegen.h"

/// The one export of libferrule_codegen.so, which does what `codegen::compile` promises. Both sides come from one
/// build, so C++ objects and exceptions cross as they are.
extern "C" [[gnu::visibility("default")]] void ferrule_generate_code(const ferrule::loop::Module& module,
                                                                     const ferrule::Target& target,
                                                                     const ferrule::codegen::Options& options,
                                                                     std::string& result);
