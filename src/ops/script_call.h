#pragma once

#include "graph/builder.h"
#include "loop/traverse.h"
#include "script/script.h"

/// Operators that a user wrote in the kernel script.
namespace ferrule::ops {

/// Runs a `@T.op` kernel. The node carries the script, so a program's text stands alone. Its first
/// inputs are constants that hold the kernel's lists.
struct ScriptCall {
  static constexpr std::string_view name = "script_call";
  std::string function;
  std::vector<Dim> scalars;  ///< A constant for each scalar parameter.
  std::string file;
  std::string source;
  static constexpr auto fields =
      std::tuple{field("function", &ScriptCall::function), field("scalars", &ScriptCall::scalars),
                 field("file", &ScriptCall::file), field("source", &ScriptCall::source)};

  std::vector<TensorType> infer(Inference& inference, std::span<const TensorType> inputs) const;
  static script::Lists lists(const script::Script& script, const script::Definition& definition,
                             std::span<const Value> inputs);
  /// What the kernel's scalar parameters and sizes are for these inputs.
  loop::Substitution bind(const script::Kernel& kernel, std::span<const Value> inputs) const;
};

/// Adds the nodes for one use of an operator. The attributes are literals. An elementwise operator becomes the
/// primitives of its formula, which are then optimised and fused like any others.
Values call_script(const script::Script& script, const script::Definition& definition, const Values& inputs,
                   const std::map<std::string, loop::Expr>& attributes, const script::Lists& lists);

}  // namespace ferrule::ops
