// Blocks, branches and assertions.

#include <utility>

#include "script/kernel_reader.h"
#include "script/operators.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

Kernel KernelReader::run(bool reads_body) {
  try {
    if (definition.is_elementwise)
      throw definition.syntax.error("{} is elementwise, and runs only in a model", definition.name());
    Statements body = at(definition.syntax.position, [&] { return read_header(); });
    if (!body.empty() && body.back().is(Kind::Return) && body.back()[0].is(Kind::Tuple) &&
        body.back()[0].children.empty()) {
      body = body.first(body.size() - 1);
    }
    if (reads_body) read_block(body);
    kernel_.function.body = code.finish();
    if (has_bindings_) finish_launches(kernel_.function.body);
  } catch (const PlacedError& error) {
    throw script.explain(error);
  }
  return std::move(kernel_);
}

void KernelReader::scoped(FunctionRef<void()> body) {
  Scope outer = scope;
  body();
  scope = std::move(outer);
}

void KernelReader::read_block(Statements statements) {
  scoped([&] {
    for (size_t i = 0; i < statements.size(); ++i) {
      const Syntax& statement = statements[i];
      const Statements rest = statements.subspan(i + 1);
      step(statement);
      if (script.callee(statement) == "where") {
        return branch(read_condition(*arguments_of(statement, {"predicate"}, 1)[0]), rest, {});
      }
      at(statement.position, [&] { read_statement(statement, rest); });
    }
  });
}

void KernelReader::read_statement(const Syntax& statement, Statements rest) {
  switch (statement.kind) {
    case Kind::Assign: return read_assignment(statement[0], statement[1], rest);
    case Kind::Update:
      return assign(statement[0], apply_operator(statement.text, {read(statement[0]), read(statement[1])}), rest);
    case Kind::Annotated: return assign(statement, 0, rest);
    case Kind::If: return branch(read_condition(statement[0]), statement[1].children, statement[2].children);
    case Kind::For: return read_for(statement[0], statement[1], statement[2].children);
    case Kind::While: return read_while(statement[0], statement[1].children);
    case Kind::With: return read_with(statement[0], statement[1].children);
    case Kind::Assert: return read_assert(statement);
    case Kind::Return: throw statement.error("a kernel returns nothing, and only at its end: it writes to its buffers");
    default: break;
  }
  const std::string name = script.callee(statement);
  if (name == "call_packed") return call_packed(statement, 0);
  if (name == "tvm_storage_sync") return read_barrier(statement);
  if (name == "evaluate") {
    const Syntax& value = *arguments_of(statement, {"value"}, 1)[0];
    if (script.callee(value) == "tvm_storage_sync") return read_barrier(value);
    return script.callee(value) == "call_packed" ? call_packed(value, 0) : static_cast<void>(read(value));
  }
  if (!is_one_of(name, {"reads", "writes", "block_attr", "sblock_attr", "func_attr"}))
    throw statement.error("this is not a statement of the kernel language");
}

void KernelReader::branch(const Expr& condition, Statements then_body, Statements else_body) {
  const auto side = [&](bool value, Statements body) {
    scoped([&] {
      assume(condition, value);
      read_block(body);
    });
  };
  code.when(condition, [&] { side(true, then_body); }, [&] { side(false, else_body); });
}

void KernelReader::read_assert(const Syntax& statement) {
  const bool has_message = !statement[1].is_name("None");
  if (has_message && !statement[1].is(Kind::String)) throw statement[1].error("expected a string");
  const Expr condition = read_condition(statement[0]);
  check(condition, statement.position, "assertion failed" + (has_message ? ": " + statement[1].text : ""));
  assume(condition);
}

void KernelReader::read_while(const Syntax& condition, Statements body) {
  const Expr goes_on = code.local("goes_on", read_condition(condition));
  code.repeat_while(goes_on, [&] {
    read_block(body);
    scoped([&] { code.assign(goes_on, read_condition(condition)); });
  });
}

void KernelReader::read_with(const Syntax& context, Statements body) {
  const std::string name = script.callee(context);
  if (name == "init") {
    if (!is_first_.defined()) throw context.error("T.init belongs in a T.block");
    if (is_first_.lanes() > 1) require_one_iteration(context);
    return code.when(Expr(is_first_), [&] { read_block(body); });
  }
  if (name != "block" && name != "sblock") throw context.error("expected T.block, T.sblock or T.init");
  const Expr outer = std::exchange(is_first_, true);
  read_block(body);
  is_first_ = outer;
}

Kernel read_signature(const Script& script, const Definition& definition, const Lists& lists) {
  std::vector<std::string> functions;
  return KernelReader(script, definition, {}, lists, functions, /*has_gpu=*/false).run(/*reads_body=*/false);
}

Kernel read_kernel(const Script& script, const Definition& definition, const std::map<std::string, Expr>& known,
                   std::vector<std::string>& functions, bool has_gpu, const Lists& lists) {
  return KernelReader(script, definition, known, lists, functions, has_gpu).run(/*reads_body=*/true);
}

}  // namespace ferrule::script
