// Reads an elementwise function as one expression: assignments are substituted, branches become selects, and loops are
// unrolled.

#include <algorithm>

#include "loop/typing.h"
#include "script/expressions.h"
#include "script/operators.h"

namespace ferrule::script {
namespace {

using loop::Expr;
using Kind = Syntax::Kind;

constexpr int64_t max_steps = 4000;
constexpr int max_branches = 200;

class ElementwiseReader : ExpressionReader {
 public:
  ElementwiseReader(const Script& script, const Definition& definition)
      : ExpressionReader(script, definition, max_steps) {}

  Expr run(std::span<const Expr> inputs, const std::map<std::string, Expr>& attributes, const Lists& lists) {
    const std::vector<Syntax>& parameters = definition.parameters();
    if (inputs.size() > parameters.size()) {
      throw definition.syntax.error("{} takes {} values, and the node has {} inputs", definition.name(),
                                    parameters.size(), inputs.size());
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Syntax& parameter = parameters[i];
      if (i >= inputs.size() && list_type_of(script, parameter) != nullptr) {
        scope.names[parameter.text] = {.items = read_list(parameter, lists)};
        continue;
      }
      scope.names[parameter.text] = {at(parameter.position, [&] {
        return i < inputs.size() ? input(parameter, inputs[i]) : attribute(parameter, attributes);
      })};
    }
    const Outcome outcome = read_from(definition.body(), nullptr);
    const Syntax& declared = definition.result_type();
    if (!declared.is_name("None")) return at(declared.position, [&] { return chosen(outcome, read_type(declared)); });
    const auto needs_type = [](const Expr& value) { return value->is_literal && value.dtype() != DType::Bool; };
    if (std::ranges::all_of(returned_, needs_type)) returned_.push_back(inputs[0]);
    return at(definition.syntax.position, [&] { return chosen(outcome, loop::common_type(returned_)); });
  }

 private:
  /// A returned value, or a condition and its two sides. A literal has no type until all the values are known.
  struct Outcome {
    Expr value;
    std::vector<Outcome> sides;
  };

  static Expr chosen(const Outcome& outcome, loop::Type type) {
    if (outcome.sides.empty()) return loop::coerce(type, outcome.value);
    return loop::select(outcome.value, chosen(outcome.sides[0], type), chosen(outcome.sides[1], type));
  }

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
  Outcome read_from(std::span<const Syntax> statements, const Rest* rest) {
    for (size_t i = 0; i < statements.size(); ++i) {
      const Syntax& statement = statements[i];
      if (statement.is(Kind::Return)) return {returned_.emplace_back(read(statement[0]))};
      if (!statement.is(Kind::If)) {
        run_straight(statement);
        continue;
      }
      if (++branches_ > max_branches) {
        throw statement.error("the function's paths have more than {} branches; use T.Select", max_branches);
      }
      const Expr condition = read_condition(statement[0]);
      const Rest after{statements.subspan(i + 1), rest};
      const Scope before = scope;
      Outcome outcome{condition};
      outcome.sides.push_back(read_from(statement[1].children, &after));
      scope = before;
      outcome.sides.push_back(read_from(statement[2].children, &after));
      return outcome;
    }
    if (rest == nullptr) throw definition.syntax.error("{} must return a value on every path", definition.name());
    return read_from(rest->statements, rest->outer);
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

  std::vector<Expr> returned_;
  int branches_ = 0;
};

}  // namespace

Expr read_elementwise(const Script& script, const Definition& definition, std::span<const Expr> inputs,
                      const std::map<std::string, Expr>& attributes, const Lists& lists) {
  try {
    return ElementwiseReader(script, definition).run(inputs, attributes, lists);
  } catch (const PlacedError& error) {
    throw script.explain(error);
  }
}

}  // namespace ferrule::script
