#pragma once

#include <map>
#include <string>
#include <vector>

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

/// Adds a function that `loop::outline_launches` has made to the module, as a kernel that runtime/abi.h can launch.
void emit_device_function(const Ir& ir, const loop::Function& function);

/// A value that a generated function is given.
struct Parameter {
  loop::Expr variable;
  /// Of a pointer: the function reaches what it points to through nothing else.
  bool is_exclusive;
};

/// The variables that the body of a loop in `function` takes from outside the loop.
std::vector<Parameter> captures_of(const loop::For& loop, const loop::Function& function);

}  // namespace ferrule::codegen
