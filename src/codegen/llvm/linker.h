#pragma once

#include <string>
#include <vector>

namespace ferrule::codegen {

/// Links object files into a shared object, and fails if any symbol is left undefined. It needs no writable folder.
/// lld resets LLVM's global options, so nothing else may be using LLVM meanwhile.
std::string link_shared_object(const std::vector<std::string>& objects);

}  // namespace ferrule::codegen
