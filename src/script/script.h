#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "loop/stmt.h"
#include "script/syntax.h"

/// The kernel script, which docs/script.md describes, read into loop IR.
namespace ferrule::script {

/// One decorated function.
struct Definition {
  Syntax syntax;
  std::string op;  ///< The operator that it stands for, if any: "com.example::Name", or "Name".
  bool is_elementwise = false;
  size_t outputs = 1;
  bool checks_bounds = true;

  const std::string& name() const { return syntax.text; }
  const std::vector<Syntax>& parameters() const { return syntax[1].children; }
  const Syntax& result_type() const { return syntax[2]; }
  const std::vector<Syntax>& body() const { return syntax[3].children; }
};

/// A file of kernels. Their bodies are given a meaning only by the readers below.
struct Script {
  Script(std::string file_name, std::string source);

  std::string file;
  std::string text;
  std::vector<Definition> definitions;
  std::map<std::string, Syntax> constants;
  std::set<std::string> modules = {"T"};  ///< The names that the language's functions are reached through.

  const Definition& find(const std::string& name) const;
  /// "ops.py:3:7"
  std::string place(Position position) const;
  /// With the file's name, the line, and a caret under the column.
  Error explain(const PlacedError& error) const;
  /// "exp" for `T.exp`, "axis.remap" for `T.axis.remap`, and otherwise nothing.
  std::string member(const Syntax& syntax) const;
  /// The same for what a call calls.
  std::string callee(const Syntax& syntax) const { return syntax.is(Syntax::Kind::Call) ? member(syntax[0]) : ""; }
};

/// The arguments of a call by the names of its parameters, with null for those that are left out. The first `required`
/// may not be.
std::vector<const Syntax*> arguments_of(const Syntax& call, std::initializer_list<std::string_view> names,
                                        size_t required);

/// The list attributes of a node, by name. Their elements are constants.
using Lists = std::map<std::string, std::vector<loop::Expr>>;

/// The names of the parameters that are declared as `T.List`, in order.
std::vector<std::string> list_parameters(const Script& script, const Definition& definition);

struct Array {
  DType dtype = DType::F32;
  std::vector<loop::Expr> shape;
};

struct Parameter {
  std::string name;
  Array type;           ///< Its shape is made of the kernel's sizes and scalar parameters.
  loop::Expr variable;  ///< The scalar, or the address of the buffer.
  loop::Expr fallback;  ///< The default of a scalar, if it has one.
  bool is_written = false;
  /// For a list, which is also a buffer of one axis: its elements.
  std::optional<std::vector<loop::Expr>> items;

  bool is_buffer() const { return variable.dtype() == DType::Handle; }
};

struct Kernel {
  std::vector<Parameter> parameters;  ///< The lists come first.
  std::vector<loop::Expr> sizes;      ///< Each is the whole size of some buffer's axis, and not of an output's alone.
  std::vector<Array> temporaries;
  /// Takes the parameters, the sizes, and the address of each temporary.
  loop::Function function;
};

/// Only the parameters and sizes.
Kernel read_signature(const Script& script, const Definition& definition, const Lists& lists = {});
/// `known` has constants for sizes and scalar parameters, by name. The packed functions that the code calls are found
/// in `functions`, or added to it.
///
/// With `has_gpu`, thread bindings become launches (loop/gpu.h), and if there are any, only they touch buffers. Without
/// it they become parallel and serial loops.
Kernel read_kernel(const Script& script, const Definition& definition, const std::map<std::string, loop::Expr>& known,
                   std::vector<std::string>& functions, bool has_gpu = false, const Lists& lists = {});

/// The result of an elementwise function as one expression. Its first parameters are the `inputs`, and the others come
/// from the literals in `attributes` and `lists`.
loop::Expr read_elementwise(const Script& script, const Definition& definition, std::span<const loop::Expr> inputs,
                            const std::map<std::string, loop::Expr>& attributes, const Lists& lists);

/// Reads back what `to_string` prints for functions of the loop IR. Nothing is folded, and no access is checked.
loop::Module read_loops(std::string_view text);

}  // namespace ferrule::script
