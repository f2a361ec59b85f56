#pragma once

#include <algorithm>

#include "script/expressions.h"
#include "script/launch.h"

namespace ferrule::script {

using Statements = std::span<const Syntax>;

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// One target or value, or several in brackets.
inline Statements items_of(const Syntax& syntax) {
  return syntax.is_sequence() ? Statements(syntax.children) : Statements(&syntax, 1);
}

/// Reads a kernel: its signature, and then its statements.
class KernelReader : ExpressionReader {
 public:
  KernelReader(const Script& script, const Definition& definition, const std::map<std::string, loop::Expr>& known,
               const Lists& lists, std::vector<std::string>& functions, bool has_gpu)
      : ExpressionReader(script, definition, max_steps),
        known_(known),
        lists_(lists),
        functions_(functions),
        has_gpu_(has_gpu),
        has_bindings_(mentions_binding(definition.syntax)) {}

  Kernel run(bool reads_body);

 private:
  static constexpr int64_t max_steps = 200'000;

  /// A buffer that each thread of a parallel loop has for itself.
  struct Private {
    loop::Expr pointer;
    loop::Expr bytes;
  };

  // signature.cpp
  /// Returns the statements that follow the declarations.
  Statements read_header();
  void declare_parameter(const Syntax& syntax);
  void declare_list(const Syntax& syntax);
  void bind_given(const loop::Expr& variable);
  /// `n = T.int64()`, `A = T.match_buffer(a, ...)` and `T.func_attr(...)`.
  bool read_declaration(const Syntax& statement);
  void declare_size(const std::string& name);
  void match(Parameter& parameter, const std::string& name, const Syntax& shape, const Syntax* dtype);
  Binding read_buffer(const loop::Expr& pointer, const Syntax& shape, const Syntax* dtype, bool declares_sizes);
  /// "n" or "2 * n + 1"
  loop::Expr read_quoted_size(const Syntax& size, bool declares_sizes);
  void check_signature();

  // statements.cpp
  void scoped(FunctionRef<void()> body);
  void read_block(Statements statements);
  void read_statement(const Syntax& statement, Statements rest);
  void branch(const loop::Expr& condition, Statements then_body, Statements else_body);
  void read_assert(const Syntax& statement);
  /// The condition goes through a variable, since its bounds checks must run before every trip.
  void read_while(const Syntax& condition, Statements body);
  void read_with(const Syntax& context, Statements body);

  // assignments.cpp
  void read_assignment(const Syntax& target, const Syntax& value, Statements rest);
  /// Index arithmetic stays as it is written, where proofs and the code generator can see into it.
  loop::Expr named(const std::string& name, const loop::Expr& value);
  /// `rest` is where a new variable is in scope.
  void assign(const Syntax& target, loop::Expr value, Statements rest);
  /// Null if there is none. TVM marks what is assigned once with `T.let` or `T.let[type]`.
  const Syntax* annotation_of(const Syntax& target) const;
  void store(const Syntax& target, const loop::Expr& value);
  void mark_written(const Syntax& target, const loop::Expr& pointer);
  void read_axes(Statements targets, const std::string& kind, const Syntax& call);
  static const std::string& name_in(const Syntax& target);
  /// Small buffers lie on the stack, where they may become registers. The others are set aside ahead of time.
  void allocate(const Syntax& target, const Syntax& call);

  // packed_calls.cpp
  void call_packed(const Syntax& call, int64_t result_count);
  void assign_packed(const Syntax& target, const Syntax& call, Statements rest);
  void copy_result(const Syntax& target, const Binding& buffer);

  // loops.cpp
  void read_for(const Syntax& target, const Syntax& call, Statements body);
  void bind_loop(const Syntax& target, const loop::Expr& value, const loop::Expr& first);
  void write_parallel(const std::string& name, const loop::Expr& count, loop::Builder::LoopBody iteration);
  /// A thread has one piece of scratch memory, so its buffers share it.
  void place_privates();
  /// Reads the body with a ramp for the loop variable. Returns false, having written nothing, if it has no such
  /// reading.
  bool write_vectorized(const std::string& name, const loop::Expr& count, loop::Builder::LoopBody iteration);

  // bindings.cpp
  bool mentions_binding(const Syntax& syntax) const;
  void read_bound_loop(const Syntax& target, const Syntax& call, Statements body);
  void write_launch(Launch& launch);
  void finish_launches(loop::Block& body) const;
  /// Returns false for a buffer that belongs to no block or thread.
  bool allocate_for_launch(const Syntax& call, const Syntax* written_scope, const loop::Expr& pointer,
                           const loop::Expr& bytes);
  void read_barrier(const Syntax& call);

  const std::map<std::string, loop::Expr>& known_;
  const Lists& lists_;
  std::vector<std::string>& functions_;
  const bool has_gpu_;
  const bool has_bindings_;
  Kernel kernel_;
  std::set<uint64_t> inputs_;  ///< The ids of the buffers that an operator may only read.
  loop::Expr is_first_;        ///< In a block: whether all its reduction axes are at their start.
  std::vector<Private> privates_;
  int64_t stack_bytes_ = 0;
  std::optional<Launch> launch_;
  std::map<uint64_t, Position> launch_positions_;
  /// Shared and local buffers from outside any launch. Each launch that uses one allocates it afresh.
  std::vector<std::pair<loop::Allocate, Position>> buffers_of_launches_;
};

}  // namespace ferrule::script
