// The inverse of loop/function_printer.cpp. Its addresses and services are not part of the language of users' kernels.

#include <algorithm>
#include <cmath>

#include "loop/gpu.h"
#include "loop/packed.h"
#include "loop/typing.h"
#include "script/operators.h"
#include "script/script.h"

namespace ferrule::script {
namespace {

using loop::Expr;
using loop::Operation;
using Kind = Syntax::Kind;

const Syntax& child(const Syntax& syntax, size_t i) {
  if (i >= syntax.children.size()) throw syntax.error("something is missing here");
  return syntax[i];
}

loop::Type type_in(const Syntax& syntax) {
  const std::optional<loop::Type> type = type_named(syntax.text);
  if (!type) throw syntax.error("expected a type");
  return *type;
}

/// An int64 or a float64, unless only uint64 holds it.
std::optional<Scalar> number_in(const Syntax& syntax) {
  if (syntax.is(Kind::Number)) return read_number(syntax, true)->value;
  if (syntax.is(Kind::String) || syntax.is(Kind::Name)) {
    if (syntax.text == "True" || syntax.text == "False") return Scalar::of_integer(DType::Bool, syntax.text == "True");
    if (syntax.text == "inf" || syntax.text == "-inf" || syntax.text == "nan")
      return Scalar::of_real(DType::F64, std::stod(syntax.text));
  }
  const bool is_negation = syntax.is(Kind::Operator) && syntax.text == "-" && syntax.children.size() == 1;
  const std::optional<Scalar> size = is_negation ? number_in(syntax[0]) : std::nullopt;
  if (!size) return std::nullopt;
  return is_float(size->dtype()) ? Scalar::of_real(DType::F64, -size->real())
                                 : Scalar::from_bits(DType::I64, -size->bits());
}

int64_t integer_in(const Syntax& syntax) {
  const std::optional<Scalar> number = number_in(syntax);
  if (!number) throw syntax.error("expected a number");
  return number->integer();
}

class FunctionReader {
 public:
  loop::Function read(const Syntax& syntax) {
    if (!syntax.is(Kind::Definition)) throw syntax.error("expected a function");
    find_assigned(syntax[3]);
    loop::Function function{.name = syntax.text, .is_cold = child(syntax[0], 0).is(Kind::Call)};
    for (const Syntax& parameter : syntax[1].children) function.parameters.push_back(declare(parameter));
    function.body = block(syntax[3]);
    return function;
  }

 private:
  void find_assigned(const Syntax& syntax) {
    if (syntax.is(Kind::Assign) && syntax[0].is(Kind::Name) && !calls(syntax[1], "allocate"))
      assigned_.insert(syntax[0].text);
    if (calls(syntax, "warp_product")) {
      const int64_t sums = 2 * integer_in(child(syntax, 2)) * integer_in(child(syntax, 3));
      for (int64_t i = 1; i <= sums; ++i) assigned_.insert(child(syntax, syntax.children.size() - i).text);
    }
    for (const Syntax& part : syntax.children) find_assigned(part);
  }

  static bool calls(const Syntax& syntax, std::string_view name) {
    return syntax.is(Kind::Call) && syntax[0].text == name;
  }

  /// Each name stands for one variable throughout the function, which sibling blocks may both define.
  Expr declare(const std::string& name, loop::Type type, loop::Interval bounds = {}) {
    Expr& variable = variables_[name];
    if (!variable.defined())
      variable = assigned_.contains(name) ? loop::mutable_variable(name, type) : loop::variable(name, type, bounds);
    return variable;
  }

  Expr declare(const Syntax& target) {
    const Syntax& type = child(target, 0);
    if (!type.is(Kind::Subscript)) return declare(target.text, type_in(type));
    return declare(target.text, type_in(type[0]), {integer_in(child(type, 1)), integer_in(child(type, 2))});
  }

  loop::Block block(const Syntax& syntax) {
    loop::Block statements;
    for (const Syntax& part : syntax.children) statements.push_back(at(part.position, [&] { return statement(part); }));
    return statements;
  }

  static loop::LoopKind kind_of(const Syntax& range) {
    if (!calls(range, "thread_binding"))
      return calls(range, "parallel") ? loop::LoopKind::Parallel : loop::LoopKind::Serial;
    const std::optional<loop::LoopKind> axis = loop::binding_named(child(range, 3).text);
    if (!axis) throw range.error("expected an axis of blocks or threads");
    return *axis;
  }

  loop::For for_loop(const Syntax& s) {
    const loop::LoopKind kind = kind_of(s[1]);
    const int64_t step = s[1].children.size() > 3 && !loop::is_bound(kind) ? integer_in(s[1][3]) : 1;
    return {declare(s[0].text, DType::I64), value(child(s[1], 1)), value(child(s[1], 2)), step, kind, block(s[2])};
  }

  loop::WarpProduct warp_product(const Syntax& s) {
    const int64_t steps = integer_in(child(s, 1));
    const int64_t rows = integer_in(child(s, 2));
    const int64_t columns = integer_in(child(s, 3));
    size_t next = 4;
    const auto take = [&](int64_t count) {
      std::vector<Expr> taken;
      while (std::ssize(taken) < count) taken.push_back(value(child(s, next++)));
      return taken;
    };
    return {steps, take(steps * rows), take(steps * columns), take(2 * rows * columns)};
  }

  loop::Stmt statement(const Syntax& s) {
    if (s.is(Kind::While)) return loop::While{value(s[0]), block(s[1])};
    if (s.is(Kind::If)) return loop::If{value(s[0]), block(s[1]), block(s[2])};
    if (s.is(Kind::For)) return for_loop(s);
    if (s.is(Kind::Assign)) {
      if (calls(s[1], "allocate"))
        return loop::Allocate{declare(s[0].text, DType::Handle), integer_in(child(s[1], 1)), s[1].children.size() > 2};
      if (calls(s[1], "warp_shuffle"))
        return loop::WarpShuffle{declare(s[0]), value(child(s[1], 1)), value(child(s[1], 2))};
      if (calls(s[1], "call_service")) return loop::CallService{child(s[1], 1).text, values(s[1], 2), declare(s[0])};
      if (s[0].is(Kind::Annotated)) return loop::Let{declare(s[0]), value(s[1])};
      return loop::Assign{value(s[0]), value(s[1])};
    }
    if (calls(s, "store"))
      return loop::Store{value(child(s, 1)), value(child(s, 2)), value(child(s, 3)),
                         s.children.size() > 4 ? value(s[4]) : Expr()};
    if (calls(s, "prefetch")) return loop::Prefetch{value(child(s, 1)), static_cast<int>(integer_in(child(s, 2)))};
    if (calls(s, "check"))
      return loop::Check{value(child(s, 1)), ErrorKind(integer_in(child(s, 2))), child(s, 3).text, values(s, 4)};
    if (calls(s, "warp_product")) return warp_product(s);
    if (calls(s, "barrier")) return loop::Barrier{};
    if (calls(s, "call")) return loop::Call{child(s, 1).text, values(s, 2)};
    if (calls(s, "call_service")) return loop::CallService{child(s, 1).text, values(s, 2)};
    throw s.error("expected a statement");
  }

  std::vector<Expr> values(const Syntax& syntax, size_t first, size_t left_out = 0) {
    std::vector<Expr> operands;
    for (size_t i = first; i + left_out < syntax.children.size(); ++i) operands.push_back(value(syntax[i]));
    return operands;
  }

  Expr value(const Syntax& syntax) {
    if (const std::optional<Scalar> number = number_in(syntax))
      return is_float(number->dtype()) ? Expr(number->real()) : Expr(*number);
    if (syntax.is(Kind::Labelled)) {
      const Expr part = value(syntax[0]);
      return variables_[syntax.text] = part;
    }
    if (syntax.is(Kind::Name) && variables_.contains(syntax.text)) return variables_.at(syntax.text);
    if (syntax.is(Kind::Operator)) {
      const auto [operation, is_mirrored] = operation_of(syntax.text, syntax.children.size());
      std::vector<Expr> operands = values(syntax, 0);
      if (is_mirrored) std::ranges::reverse(operands);
      return node(operation, std::move(operands), syntax);
    }
    if (!syntax.is(Kind::Call)) throw syntax.error("expected a value");
    const std::optional<Operation> operation = loop::operation_named(syntax[0].text);
    if (!operation) {
      const std::optional<Scalar> number = number_in(child(syntax, 1));
      if (!number) throw syntax[1].error("expected a number");
      return number->cast(type_in(syntax[0]).dtype);
    }
    const bool names_type = operation == Operation::Cast || operation == Operation::Bitcast ||
                            operation == Operation::Repack || operation == Operation::Load;
    const bool ends_in_lanes = operation >= Operation::Ramp && operation <= Operation::Shuffle;
    return node(*operation, values(syntax, names_type ? 2 : 1, ends_in_lanes ? 1 : 0), syntax);
  }

  static Expr node(Operation operation, std::vector<Expr> operands, const Syntax& syntax) {
    using enum Operation;
    const size_t least = is_lanewise(operation) || operation == IfThenElse || operation == DotProduct
                             ? arity_of(operation)
                         : (operation >= Load && operation <= Ramp) || operation == Permute ? 2
                                                                                            : 1;
    if (operation <= Variable || operands.size() < least)
      throw syntax.error("{} needs more operands", name_of(operation));
    loop::Type type = operands[operation == Offset ? 0 : operation == Load ? 1 : operands.size() - 1].type();
    std::vector<int> lane_order;
    if (operation == Cast || operation == Bitcast || operation == Load) type.dtype = type_in(syntax[1]).dtype;
    // A NaN is printed as its bits.
    if (operation == Bitcast && operands[0].constant()) return loop::bitcast(type.dtype, operands[0]);
    if (operation == Permute) return loop::permute(operands[0], operands[1]);
    if (operation == Repack) return loop::repack(type_in(syntax[1]).dtype, operands[0]);
    if (is_comparison(operation)) type.dtype = DType::Bool;
    if (operation == Ramp || operation == Splat) type.lanes = static_cast<int>(integer_in(syntax.children.back()));
    if (operation >= SumLanes) type.lanes = 1;
    if (operation == Shuffle) {
      for (const Syntax& lane : syntax.children.back().children)
        lane_order.push_back(static_cast<int>(integer_in(lane)));
      type.lanes = static_cast<int>(lane_order.size());
    }
    return loop::make_node(operation, type, std::move(operands), std::move(lane_order));
  }

  std::set<std::string> assigned_;
  std::map<std::string, Expr> variables_;
};

}  // namespace

loop::Module read_loops(std::string_view text) {
  loop::Module module;
  for (const Syntax& function : parse(text, Dialect::KernelScript))
    module.functions.push_back(FunctionReader().read(function));
  return module;
}

}  // namespace ferrule::script
