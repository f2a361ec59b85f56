#pragma once

#include <map>
#include <string>

#include "codegen/llvm/ir.h"
#include "loop/stmt.h"

namespace ferrule::codegen {

/// The functions of a module, which calls refer to.
class Symbols {
 public:
  explicit Symbols(const loop::Module& module);

  const loop::Function& named(const std::string& name) const;
  bool is_entry(const loop::Function& function) const { return &function == entry_; }
  /// Never that of a C library function, which LLVM would take it for.
  std::string symbol_of(const loop::Function& function) const;

 private:
  const loop::Function* entry_;
  std::map<std::string, const loop::Function*> functions_;
};

/// Adds the function, and those that its parallel loops become, to the LLVM module.
void emit_function(const Ir& ir, const loop::Function& function, const Symbols& symbols);

}  // namespace ferrule::codegen
