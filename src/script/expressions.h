#pragma once

#include "base/function_ref.h"
#include "loop/builder.h"
#include "script/script.h"

namespace ferrule::script {

struct Launch;

/// What a name stands for.
struct Binding {
  loop::Expr value;            ///< For a buffer, its address.
  std::optional<Array> array;  ///< The lanes of a buffer of vectors are its last axis.
  bool holds_vectors = false;
  loop::Expr first;  ///< The first value of a loop variable.
  int region = 0;    ///< How many parallel, bound and vectorized loops lie around its definition.
  /// The elements of a list. In an elementwise function it is no buffer, and has nothing else.
  std::optional<std::vector<loop::Expr>> items;
};

/// What holds at one point of a kernel, and ends with its block.
struct Scope {
  std::map<std::string, Binding> names;
  std::vector<loop::Expr> margins;  ///< These are known not to be negative.
  /// Inside an expression: when it is evaluated at all, and which lanes are wanted. Either may be undefined.
  loop::Expr guard;
  loop::Expr mask;
  int region = 0;
  bool is_parallel = false;
  /// More than 1 while a vectorized loop is being written with vectors. An error then makes it a serial loop.
  int lanes = 1;
  Launch* launch = nullptr;
  int thread_loops = 0;
  /// How many loops over threads lie around each buffer that is a thread's own only because it was allocated in them.
  std::map<uint64_t, int> plain_private_buffers;
};

/// Gives the expressions of a function their meaning, and writes the bounds checks that they need to `code`.
class ExpressionReader {
 public:
  ExpressionReader(const Script& script, const Definition& definition, int64_t max_steps)
      : script(script), definition(definition), max_steps_(max_steps) {}

  const Script& script;
  const Definition& definition;
  loop::Builder code;
  Scope scope;

  loop::Expr read(const Syntax& syntax);
  /// A scalar int64, and one that is known now.
  loop::Expr read_index(const Syntax& syntax);
  int64_t read_integer(const Syntax& syntax);
  loop::Expr read_condition(const Syntax& syntax);
  /// `T.float32x8` or "float32x8".
  loop::Type read_type(const Syntax& syntax);
  /// What a constant of the file was defined as. Anything else stays as it is.
  const Syntax& resolved(const Syntax& syntax);
  /// Null unless it names a buffer.
  const Binding* find_buffer(const Syntax& syntax) const;
  /// The buffer that `A[i, j]` indexes and the position in it, which has been checked.
  std::pair<loop::Buffer, loop::Expr> locate(const Syntax& subscript);

  /// The elements of a parameter that is a list: those of its attribute, or else of its default.
  std::vector<loop::Expr> read_list(const Syntax& parameter, const Lists& lists);

  struct Range {
    loop::Expr first;
    loop::Expr count;
    int64_t step = 1;
  };
  /// The arguments of `range` and its like.
  Range read_range(const Syntax& call);

  /// Until the scope ends, bounds checks may rely on the condition having this value.
  void assume(const loop::Expr& condition, bool value = true);
  /// Fails the run with an input error that says where.
  void check(const loop::Expr& condition, Position position, const std::string& message,
             std::vector<loop::Expr> values = {});
  /// Counts work against the limit, since unrolling multiplies it.
  void step(const Syntax& syntax);
  /// For what cannot be done once for all the iterations of a vectorized loop.
  void require_one_iteration(const Syntax& syntax) const;

 private:
  loop::Expr read_node(const Syntax& syntax);
  loop::Expr read_name(const Syntax& syntax);
  /// Null unless it names a list.
  const std::vector<loop::Expr>* find_list(const Syntax& syntax) const;
  /// No expression if the element has to be loaded at run time.
  loop::Expr read_list_item(const Syntax& subscript);
  loop::Expr read_length(const Syntax& call);
  loop::Expr read_subscript(const Syntax& syntax);
  loop::Expr read_slice(const Syntax& slice, const loop::Expr& size);
  loop::Expr read_call(const Syntax& call);
  loop::Expr read_conversion(const std::string& name, const Syntax& call);
  loop::Expr read_vector_function(const std::string& name, const Syntax& call);
  loop::Expr read_warp_function(const std::string& name, const Syntax& call);
  loop::Expr read_constant(loop::Type type, const Syntax& value);
  loop::Expr read_choice(const Syntax& condition, const Syntax& a, const Syntax& b);
  /// For an operand whose lanes move or combine, so that the mask says nothing of which are wanted.
  loop::Expr read_all_lanes(const Syntax& syntax);
  int read_lanes(const Syntax& syntax);
  /// `left and right` or `left or right`, with the right side evaluated only where it matters.
  loop::Expr join(std::string_view symbol, const loop::Expr& left, FunctionRef<loop::Expr()> right);
  loop::Expr guarded(const loop::Expr& condition, bool value, FunctionRef<loop::Expr()> read_value);
  bool is_never_negative(const loop::Expr& margin) const;
  void check_index(const loop::Expr& index, const loop::Expr& size, const Syntax& subscript, size_t axis);

  int64_t max_steps_;
  int64_t steps_ = 0;
  int depth_ = 0;
};

/// The element type in `T.List[type]`, or null if the parameter is declared as anything else.
const Syntax* list_type_of(const Script& script, const Syntax& parameter);

/// For a variable that keeps its type. A literal adapts and a narrower type widens, but nothing is cut silently.
loop::Expr widened_to(loop::Type type, const loop::Expr& value);

}  // namespace ferrule::script
