#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "script/tokenizer.h"

/// Syntax trees for a part of Python. What they mean is up to their reader.
namespace ferrule::script {

struct Syntax {
  enum class Kind : uint8_t {
    // Expressions.
    Name,  ///< True, False, None and ... too.
    Number,
    String,
    List,       ///< In square brackets.
    Tuple,      ///< In round brackets or none.
    Dict,       ///< Keys and values in turn.
    Operator,   ///< With one operand or two. The text is "+", "not" and so on.
    Call,       ///< The callee, then the arguments.
    Keyword,    ///< The argument text=value.
    Subscript,  ///< The object, then the indices.
    Labelled,   ///< (text := value)
    Annotated,  ///< text: type, as a parameter or the target of an assignment.

    // Statements. An expression may be one too.
    Assign,    ///< The target and the value.
    Return,    ///< The value, which is an empty tuple if none is written.
    Function,  ///< A tuple of parameters, then the statements.

    // Only in the kernel script. What is left out is the name None.
    Member,       ///< object.text
    Slice,        ///< The start, the stop and the step.
    Chain,        ///< a < b <= c: the first operand, then each operator with its right operand.
    Conditional,  ///< The condition, then the value for either case.
    Block,        ///< Statements.
    Update,       ///< target text= value
    For,          ///< The target, what it runs over, and a block.
    While,        ///< The condition and a block.
    If,           ///< The condition and two blocks.
    With,         ///< The context and a block.
    Assert,       ///< The condition and the message.
    Import,       ///< The text is the package, and the children are the names that it binds.
    /// A list of decorators, a tuple of parameters, the result type and a block. A parameter is Annotated, with its
    /// default as a second child.
    Definition,
  };

  Kind kind;
  Position position;
  std::string text;
  std::vector<Syntax> children;
  int height = 0;  ///< Of the tree below. It is limited, so readers may recurse.

  bool is(Kind other) const { return kind == other; }
  bool is_name(std::string_view name) const { return kind == Kind::Name && text == name; }
  bool is_sequence() const { return kind == Kind::List || kind == Kind::Tuple; }
  const Syntax& operator[](size_t i) const { return children[i]; }

  template <typename... Args>
  PlacedError error(fmt::format_string<Args...> format, Args&&... args) const {
    return error_at(position, fmt::format(format, std::forward<Args>(args)...));
  }
};

enum class Dialect : uint8_t { ProgramText, KernelScript };

/// The statements of a file, without docstrings and `pass`.
std::vector<Syntax> parse(std::string_view source, Dialect dialect = Dialect::ProgramText);

}  // namespace ferrule::script
