// Reads an elementwise function as one expression: assignments are substituted, branches become selects, and loops are
// unrolled.

#include <array>

#include "loop/typing.h"
#include "script/expressions.h"
#include "script/operators.h"

namespace ferrule::script {
namespace {

using loop::Expr;
using Kind = Syntax::Kind;

constexpr int64_t max_steps = 4000;

class ElementwiseReader : ExpressionReader {
 public:
  ElementwiseReader(const Script& script, const Definition& definition)
      : ExpressionReader(script, definition, max_steps) {}

  Expr run(std::span<const Expr> inputs, const std::map<std::string, Expr>& attributes) {
    const std::vector<Syntax>& parameters = definition.parameters();
    if (inputs.size() > parameters.size()) {
      throw definition.syntax.error("{} takes {} values, and the node has {} inputs", definition.name(),
                                    parameters.size(), inputs.size());
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Syntax& parameter = parameters[i];
      scope.names[parameter.text] = {at(parameter.position, [&] {
        return i < inputs.size() ? input(parameter, inputs[i]) : attribute(parameter, attributes);
      })};
    }
    first_input_ = inputs[0];
    Expr result = read_from(definition.body(), nullptr);
    if (!definition.result_type().is_name("None")) {
      result = at(definition.result_type().position,
                  [&] { return loop::coerce(read_type(definition.result_type()), result); });
    }
    return at(definition.syntax.position,
              [&] { return result->is_literal ? loop::coerce(inputs[0].type(), result) : result; });
  }

 private:
  /// The statements that follow a block.
  struct Rest {
    std::span<const Syntax> statements;
    const Rest* outer;
  };

  Expr input(const Syntax& parameter, const Expr& value) {
    if (parameter[0].is_name("None") || read_type(parameter[0]) == value.type()) return value;
    throw parameter.error("{} is {}, and the node's input is {}", parameter.text, to_string(read_type(parameter[0])),
                          to_string(value.type()));
  }

  Expr attribute(const Syntax& parameter, const std::map<std::string, Expr>& attributes) {
    const auto found = attributes.find(parameter.text);
    if (found == attributes.end() && parameter[1].is_name("None")) {
      throw parameter.error("the node has no input for {}, and no such attribute that is a number", parameter.text);
    }
    if (found != attributes.end() && !found->second.defined())
      throw parameter.error("the attribute \"{}\" must be a number", parameter.text);
    const Expr value = found != attributes.end() ? found->second : read(parameter[1]);
    return parameter[0].is_name("None") ? value : loop::coerce(read_type(parameter[0]), value);
  }

  /// What the function returns if it goes on from here. Each side of a branch reads the rest for itself.
  Expr read_from(std::span<const Syntax> statements, const Rest* rest) {
    for (size_t i = 0; i < statements.size(); ++i) {
      const Syntax& statement = statements[i];
      if (statement.is(Kind::Return)) return read(statement[0]);
      if (!statement.is(Kind::If)) {
        run_straight(statement);
        continue;
      }
      if (++branches_ > 200) throw statement.error("the function has too many paths; use T.Select");
      const Expr condition = read_condition(statement[0]);
      const Rest after{statements.subspan(i + 1), rest};
      const Scope before = scope;
      const Expr a = read_from(statement[1].children, &after);
      scope = before;
      const Expr b = read_from(statement[2].children, &after);
      return at(statement.position, [&] { return loop::select(condition, typed_like_result(a, b), b); });
    }
    if (rest == nullptr) throw definition.syntax.error("{} must return a value on every path", definition.name());
    return read_from(rest->statements, rest->outer);
  }

  /// Where both sides of a branch return literals, neither has a type for the other to take.
  Expr typed_like_result(const Expr& value, const Expr& other) {
    if (!value->is_literal || !other->is_literal || value.dtype() == DType::Bool) return value;
    const Syntax& declared = definition.result_type();
    return loop::coerce(
        declared.is_name("None") ? loop::common_type(std::array{first_input_, value, other}) : read_type(declared),
        value);
  }

  void run_straight(const Syntax& statement) {
    step(statement);
    const bool has_name =
        !statement.children.empty() && (statement[0].is(Kind::Name) || statement[0].is(Kind::Annotated));
    const bool is_loop = statement.is(Kind::For) && statement[1].is(Kind::Call) &&
                         (statement[1][0].is_name("range") || script.callee(statement[1]) == "unroll" ||
                          script.callee(statement[1]) == "serial");
    if (!has_name || (!statement.is(Kind::Assign) && !statement.is(Kind::Update) && !is_loop)) {
      throw statement.error("an elementwise function has only assignments, if, return, and fixed loops of assignments");
    }
    const Syntax& target = statement[0];
    if (is_loop) {
      const Range range = read_range(statement[1]);
      if (!range.count.integer()) throw statement[1].error("this must be known when the model is compiled");
      for (int64_t trip = 0; trip < *range.count.integer(); ++trip) {
        step(statement);
        scope.names[target.text] = {range.first + trip * range.step};
        for (const Syntax& inner : statement[2].children) run_straight(inner);
      }
      return;
    }
    scope.names[target.text] = {at(statement.position, [&] {
      const Expr value = read(statement[1]);
      if (statement.is(Kind::Update)) return apply_operator(statement.text, {read(target), value});
      return target.is(Kind::Annotated) ? loop::coerce(read_type(target[0]), value) : value;
    })};
  }

  Expr first_input_;
  int branches_ = 0;
};

}  // namespace

Expr read_elementwise(const Script& script, const Definition& definition, std::span<const Expr> inputs,
                      const std::map<std::string, Expr>& attributes) {
  try {
    return ElementwiseReader(script, definition).run(inputs, attributes);
  } catch (const PlacedError& error) {
    throw script.explain(error);
  }
}

}  // namespace ferrule::script
