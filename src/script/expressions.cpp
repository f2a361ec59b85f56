#include "script/expressions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/float_format.h"
#include "base/near_matches.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "loop/typing.h"
#include "script/operators.h"

namespace ferrule::script {
namespace {

using loop::Expr;
using loop::Operation;
using Kind = Syntax::Kind;

constexpr int max_depth = 500;
/// A proof tries only this many of the latest facts.
constexpr size_t max_margins = 12;

Expr lane_of(const Expr& vector, int lane) { return vector.lanes() == 1 ? vector : loop::shuffle({vector}, {lane}); }

/// Proofs go by the simplified form, so the code must compute that: as written, a step on the way might wrap around.
Expr tidied(const Expr& index) {
  if (index->is_data) return index;
  if (index.operation() == Operation::Ramp)
    return loop::ramp(tidied(index.operand(0)), tidied(index.operand(1)), index.lanes());
  return index.lanes() == 1 ? loop::simplify(index) : index;
}

/// The finite ends of a type.
Scalar limit_of(DType dtype, bool is_highest) {
  const double largest = is_float(dtype) ? format_of(dtype).largest() : HUGE_VAL;
  return dtype == DType::Bool ? Scalar::of_integer(dtype, is_highest)
                              : Scalar::of_real(dtype, is_highest ? largest : -largest);
}

}  // namespace

Expr widened_to(loop::Type type, const Expr& value) {
  if (!value->is_literal && loop::promote(type.dtype, value.dtype()) != type.dtype) {
    throw model_error("expected {}, but got {}", to_string(type), to_string(value.type()))
        .with_help(fmt::format("cast the value, or declare the variable as T.{}", to_string(value.type())));
  }
  return loop::coerce(type, value);
}

void ExpressionReader::step(const Syntax& syntax) {
  if (++steps_ > max_steps_) {
    throw syntax.error(
        "the function is too large: with its loops unrolled, it is past the limit of {} expressions and statements",
        max_steps_);
  }
}

void ExpressionReader::require_one_iteration(const Syntax& syntax) const {
  if (scope.lanes > 1) throw syntax.error("this cannot be vectorized");
}

Expr ExpressionReader::read(const Syntax& syntax) {
  step(syntax);
  if (depth_ >= max_depth) {
    throw syntax.error("this is nested more than {} deep, or is defined in terms of itself", max_depth);
  }
  struct Level {
    int& depth;
    ~Level() { --depth; }
  } const level{++depth_};
  return at(syntax.position, [&] { return read_node(syntax); });
}

Expr ExpressionReader::read_node(const Syntax& syntax) {
  switch (syntax.kind) {
    case Kind::Number: return read_number(syntax);
    case Kind::Name: return read_name(syntax);
    case Kind::Subscript: return read_subscript(syntax);
    case Kind::Call: return read_call(syntax);
    case Kind::Conditional: return read_choice(syntax[0], syntax[1], syntax[2]);
    case Kind::Operator: {
      const Expr left = read(syntax[0]);
      if (syntax.children.size() == 1) return apply_operator(syntax.text, {left});
      if (syntax.text == "and" || syntax.text == "or") return join(syntax.text, left, [&] { return read(syntax[1]); });
      return apply_operator(syntax.text, {left, read(syntax[1])});
    }
    case Kind::Chain: {
      Expr left = read(syntax[0]);
      Expr holds = true;
      for (const Syntax& link : std::span(syntax.children).subspan(1)) {
        holds = join("and", holds, [&] { return apply_operator(link.text, {Expr(left), left = read(link[0])}); });
      }
      return holds;
    }
    default: throw syntax.error("expected a number");
  }
}

Expr ExpressionReader::read_name(const Syntax& syntax) {
  if (syntax.text == "True" || syntax.text == "False") return syntax.text == "True";
  if (const auto found = scope.names.find(syntax.text); found != scope.names.end()) {
    const Binding& binding = found->second;
    if (binding.items) throw syntax.error("{} is a list, and needs an index", syntax.text);
    if (binding.value.dtype() == DType::Handle) throw syntax.error("{} is a buffer, and needs an index", syntax.text);
    if (binding.value.lanes() > 1 && binding.region != scope.region) require_one_iteration(syntax);
    return binding.value;
  }
  if (const auto constant = script.constants.find(syntax.text); constant != script.constants.end()) {
    ExpressionReader outside(script, definition, max_steps_);
    outside.steps_ = steps_;
    outside.depth_ = depth_;
    const Expr value = outside.read(constant->second);
    steps_ = outside.steps_;
    if (value.lanes() > 1) require_one_iteration(syntax);
    return value;
  }
  std::vector<std::string> names;
  for (const auto& [name, binding] : scope.names) names.push_back(name);
  throw syntax.error("{} is not defined here{}", syntax.text, did_you_mean(syntax.text, names));
}

const Syntax& ExpressionReader::resolved(const Syntax& syntax) {
  const Syntax* meaning = &syntax;
  while (meaning->is(Kind::Name) && !scope.names.contains(meaning->text) && script.constants.contains(meaning->text)) {
    step(syntax);
    meaning = &script.constants.at(meaning->text);
  }
  return *meaning;
}

Expr ExpressionReader::read_index(const Syntax& syntax) {
  const Expr value = read(syntax);
  if (!is_integer(value.dtype()) || value.lanes() > 1)
    throw syntax.error("expected an integer, but got {}", to_string(value.type()));
  return loop::as_index(value);
}

int64_t ExpressionReader::read_integer(const Syntax& syntax) {
  const std::optional<int64_t> value = loop::simplify(read_index(syntax)).integer();
  if (!value) throw syntax.error("this must be known when the kernel is compiled");
  return *value;
}

int ExpressionReader::read_lanes(const Syntax& syntax) {
  const int64_t lanes = read_integer(syntax);
  if (lanes < 1 || lanes > max_lanes) throw syntax.error("a vector has 1 to {} lanes, not {}", max_lanes, lanes);
  return static_cast<int>(lanes);
}

Expr ExpressionReader::read_condition(const Syntax& syntax) {
  const Expr value = read(syntax);
  if (value.type() != DType::Bool)
    throw syntax.error("a condition must be a scalar bool, not {}", to_string(value.type()));
  return value;
}

loop::Type ExpressionReader::read_type(const Syntax& written) {
  const Syntax& syntax = resolved(written);
  const std::optional<loop::Type> type = type_named(syntax.is(Kind::String) ? syntax.text : script.member(syntax));
  if (!type || is_address(type->dtype) || (type->dtype != DType::Bool && bits_of(type->dtype) < 8)) {
    throw syntax.error("expected a type, such as T.float32 or \"int8x16\"");
  }
  if (type->is_vector()) require_one_iteration(syntax);
  return *type;
}

ExpressionReader::Range ExpressionReader::read_range(const Syntax& call) {
  const auto arguments = arguments_of(call, {"start", "stop", "step", "annotations"}, 1);
  const auto once = [&](const Expr& value) { return loop::is_stable(value) ? value : code.let("limit", value); };
  const Expr first =
      arguments[1] != nullptr ? once(read_index(*arguments[0])) : Expr(Scalar::of_integer(DType::I64, 0));
  const Expr stop = once(read_index(*arguments[arguments[1] != nullptr ? 1 : 0]));
  const int64_t step = arguments[2] != nullptr ? read_integer(*arguments[2]) : 1;
  if (step == 0 || step > loop::max_size || step < -loop::max_size)
    throw arguments[2]->error("a loop cannot have the step {}: its magnitude must be from 1 to {}", step,
                              loop::max_size);
  return {first, tidied(loop::ceil_div(step > 0 ? stop - first : first - stop, std::abs(step))), step};
}

Expr ExpressionReader::guarded(const Expr& condition, bool value, FunctionRef<Expr()> read_value) {
  if (condition.dtype() != DType::Bool)
    throw model_error("a condition must be bool, not {}", to_string(condition.type()));
  const Expr taken = value ? condition : !condition;
  Expr& guard = taken.lanes() > 1 ? scope.mask : scope.guard;
  const Expr outer = guard;
  const size_t margins = scope.margins.size();
  guard = !outer.defined() ? taken : taken.lanes() > 1 ? outer && taken : loop::if_then_else(outer, taken, false);
  assume(condition, value);
  const Expr result = read_value();
  guard = outer;
  scope.margins.resize(margins);
  return result;
}

Expr ExpressionReader::read_all_lanes(const Syntax& syntax) {
  const Expr mask = std::exchange(scope.mask, {});
  const Expr value = read(syntax);
  scope.mask = mask;
  return value;
}

Expr ExpressionReader::join(std::string_view symbol, const Expr& left, FunctionRef<Expr()> read_right) {
  const bool is_and = symbol == "and";
  const Expr right = guarded(left, is_and, read_right);
  if (right.dtype() != DType::Bool) throw model_error("a condition must be bool, not {}", to_string(right.type()));
  if (left.lanes() > 1 || loop::is_stable(right)) return apply_operator(symbol, {left, right});
  return is_and ? loop::if_then_else(left, right, false) : loop::if_then_else(left, true, right);
}

Expr ExpressionReader::read_choice(const Syntax& condition_syntax, const Syntax& first, const Syntax& second) {
  const Expr condition = read(condition_syntax);
  const Expr a = guarded(condition, true, [&] { return read(first); });
  const Expr b = guarded(condition, false, [&] { return read(second); });
  return condition.lanes() > 1 ? loop::select(condition, a, b) : loop::if_then_else(condition, a, b);
}

const Binding* ExpressionReader::find_buffer(const Syntax& syntax) const {
  const auto found = syntax.is(Kind::Name) ? scope.names.find(syntax.text) : scope.names.end();
  return found != scope.names.end() && found->second.array ? &found->second : nullptr;
}

Expr ExpressionReader::read_subscript(const Syntax& syntax) {
  if (Expr item = read_list_item(syntax); item.defined()) return item;
  if (find_buffer(syntax[0]) != nullptr) {
    const auto [buffer, position] = locate(syntax);
    return buffer.load(position, scope.mask);
  }
  if (syntax.children.size() != 2) throw syntax.error("only a buffer takes several indices");
  const Binding* owner = syntax[0].is(Kind::Member) && syntax[0].text == "shape" ? find_buffer(syntax[0][0]) : nullptr;
  const Expr vector = owner != nullptr ? Expr() : read_all_lanes(syntax[0]);
  if (owner == nullptr) require_one_iteration(syntax);
  const int64_t count = owner != nullptr ? std::ssize(owner->array->shape) : vector.lanes();
  if (owner == nullptr && count == 1) throw syntax.error("a scalar cannot be indexed");
  const int64_t place = read_integer(syntax[1]);
  if (place < 0 || place >= count) throw syntax[1].error("expected a number from 0 to {}", count - 1);
  return owner != nullptr ? owner->array->shape[place] : lane_of(vector, static_cast<int>(place));
}

Expr ExpressionReader::read_slice(const Syntax& slice, const Expr& size) {
  require_one_iteration(slice);
  const Expr start = slice[0].is_name("None") ? Expr(int64_t{0}) : read_index(slice[0]);
  const Expr stop = slice[1].is_name("None") ? size : read_index(slice[1]);
  const int64_t step = slice[2].is_name("None") ? 1 : read_integer(slice[2]);
  const int64_t length = loop::simplify(stop - start).integer().value_or(0);
  if (step < 1 || length < 1 || (length - 1) / step >= max_lanes) {
    throw slice.error("a slice needs a positive step and a fixed length of 1 to {} elements", max_lanes);
  }
  return loop::ramp(loop::as_index(start), step, static_cast<int>((length - 1) / step + 1));
}

std::pair<loop::Buffer, Expr> ExpressionReader::locate(const Syntax& subscript) {
  const Binding* binding = find_buffer(subscript[0]);
  if (binding == nullptr) throw subscript.error("expected an element of a buffer");
  const std::vector<Expr>& shape = binding->array->shape;
  std::span<const Syntax> indices = std::span(subscript.children).subspan(1);
  if (indices.size() == 1 && indices[0].is(Kind::Tuple)) indices = indices[0].children;
  const size_t rank = shape.size() - (binding->holds_vectors ? 1 : 0);
  if (indices.size() != rank)
    throw subscript.error("{} takes {} indices, not {}", subscript[0].text, rank, indices.size());
  if (std::ranges::count(indices, Kind::Slice, &Syntax::kind) + binding->holds_vectors > 1) {
    throw subscript.error("only one axis can be sliced");
  }
  Expr position = Scalar::of_integer(DType::I64, 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Syntax& syntax = indices[axis];
    const Expr index = at(syntax.position, [&] {
      return tidied(loop::as_index(syntax.is(Kind::Slice) ? read_slice(syntax, shape[axis]) : read(syntax)));
    });
    if (definition.checks_bounds) check_index(index, shape[axis], subscript, axis);
    position = position * shape[axis] + index;
  }
  if (binding->holds_vectors) {
    require_one_iteration(subscript);
    position = loop::ramp(position * shape.back(), 1, static_cast<int>(*shape.back().integer()));
  }
  return {{binding->value, binding->array->dtype}, tidied(position)};
}

void ExpressionReader::assume(const Expr& condition, bool value) {
  const Operation operation = condition.operation();
  if (operation == Operation::Not) return assume(condition.operand(0), !value);
  if (operation == (value ? Operation::And : Operation::Or) && condition->weight < 200) {
    for (const Expr& part : condition->operands) assume(part, value);
  }
  const bool is_order = operation == Operation::Less || operation == Operation::LessEqual;
  if (!is_order || condition->is_data || condition.operand(0).type() != DType::I64) return;
  const Expr gap = condition.operand(1) - condition.operand(0) - (operation == Operation::Less ? 1 : 0);
  scope.margins.push_back(loop::simplify(value ? gap : -1 - gap));
}

bool ExpressionReader::is_never_negative(const Expr& margin) const {
  if (margin->is_data) return false;
  const auto latest = std::span(scope.margins).last(std::min(scope.margins.size(), max_margins));
  return loop::can_prove(margin >= 0) ||
         std::ranges::any_of(latest, [&](const Expr& known) { return loop::can_prove(margin >= known); });
}

void ExpressionReader::check_index(const Expr& index, const Expr& size, const Syntax& subscript, size_t axis) {
  const auto is_proved = [&](const Expr& lane) {
    return is_never_negative(lane) && is_never_negative(size - 1 - lane);
  };
  // A ramp with a modest stride is in bounds if its ends are.
  const bool is_straight = index.operation() == Operation::Ramp && index.operand(1)->bounds.min >= -loop::max_size &&
                           index.operand(1)->bounds.max <= loop::max_size;
  const int last = index.lanes() - 1;
  if ((last == 0 || is_straight) && is_proved(lane_of(index, 0)) && (last == 0 || is_proved(lane_of(index, last))))
    return;

  const Expr wanted = scope.mask.defined() ? scope.mask : Expr(true);
  const int lanes = loop::common_type(std::array{index, wanted}).lanes;
  for (int lane = 0; lane < lanes; lane += is_straight && !scope.mask.defined() ? last : 1) {
    const Expr position = lane_of(index, lane);
    const Expr fits = !lane_of(wanted, lane) || cast(DType::U64, position) < cast(DType::U64, size);
    check(scope.guard.defined() ? loop::if_then_else(scope.guard, fits, true) : fits, subscript.position,
          fmt::format("the index {{}} is out of bounds for axis {} of {}, whose size is {{}}", axis, subscript[0].text),
          {position, size});
    if (!scope.mask.defined()) assume(position >= 0 && position < size);
  }
}

void ExpressionReader::check(const Expr& condition, Position position, const std::string& message,
                             std::vector<Expr> values) {
  std::string place = script.place(position);
  for (size_t at = place.find("{}"); at != std::string::npos; at = place.find("{}", at)) place.insert(at + 1, " ");
  code.check(condition, ErrorKind::Input, place + ": " + message, std::move(values));
}

Expr ExpressionReader::read_constant(loop::Type type, const Syntax& value) {
  if (value.is(Kind::Number) && type.dtype == DType::U64) return loop::coerce(type, read_number(value, true));
  if (!value.is(Kind::String)) {
    const Expr number = read(value);
    return type.is_vector() || number->is_literal ? loop::coerce(type, number) : cast(type.dtype, number);
  }
  if (value.text != "inf" && value.text != "-inf" && value.text != "nan")
    throw value.error("expected a number, \"inf\", \"-inf\" or \"nan\"");
  return loop::coerce(type, std::stod(value.text));
}

/// No expression unless `name` is such a function. Likewise below.
Expr ExpressionReader::read_conversion(const std::string& name, const Syntax& call) {
  if (type_named(name)) return read_constant(read_type(call[0]), *arguments_of(call, {"value"}, 1)[0]);
  if (name == "min_value" || name == "max_value" || name == "infinity") {
    const loop::Type type = read_type(*arguments_of(call, {"dtype"}, 1)[0]);
    return loop::coerce(type, name == "infinity" ? Expr(HUGE_VAL) : Expr(limit_of(type.dtype, name == "max_value")));
  }
  const bool is_method = name.empty() && call[0].is(Kind::Member) && call[0].text == "astype";
  if (!is_method && name != "cast" && name != "Cast" && name != "reinterpret") return {};
  auto arguments = is_method        ? std::vector{arguments_of(call, {"dtype"}, 1)[0], &call[0][0]}
                   : name == "cast" ? arguments_of(call, {"value", "dtype"}, 2)
                                    : arguments_of(call, {"dtype", "value"}, 2);
  if (resolved(*arguments[1]).is(Kind::String) || !script.member(*arguments[1]).empty())
    std::swap(arguments[0], arguments[1]);
  const loop::Type type = read_type(*arguments[0]);
  const Expr value = read(*arguments[1]);
  const Expr converted = name == "reinterpret" ? bitcast(type.dtype, loop::settle(value)) : cast(type.dtype, value);
  return type.is_vector() ? loop::coerce(type, converted) : converted;
}

Expr ExpressionReader::read_vector_function(const std::string& name, const Syntax& call) {
  if (name == "Ramp" || name == "ramp") {
    const auto arguments = arguments_of(call, {"base", "stride", "lanes"}, 3);
    const std::array parts{read(*arguments[0]), read(*arguments[1])};
    return loop::ramp(parts[0], parts[1], read_lanes(*arguments[2]));
  }
  if (name == "Broadcast" || name == "broadcast") {
    const auto arguments = arguments_of(call, {"value", "lanes"}, 2);
    return loop::splat(read(*arguments[0]), read_lanes(*arguments[1]));
  }
  if (name == "Shuffle") {
    const auto arguments = arguments_of(call, {"vectors", "indices"}, 2);
    if (!arguments[0]->is_sequence() || !arguments[1]->is_sequence() || arguments[1]->children.size() > max_lanes) {
      throw call.error("expected a list of vectors and a list of up to {} lanes", max_lanes);
    }
    std::vector<Expr> vectors;
    std::vector<int> order;
    for (const Syntax& vector : arguments[0]->children) vectors.push_back(read_all_lanes(vector));
    for (const Syntax& lane : arguments[1]->children)
      order.push_back(std::clamp<int64_t>(read_integer(lane), -1, INT32_MAX));
    return loop::shuffle(std::move(vectors), std::move(order));
  }
  const std::optional<Operation> operation = loop::operation_named(name);
  if (!operation || *operation < Operation::SumLanes) return {};
  const Expr vector = read_all_lanes(*arguments_of(call, {"vector"}, 1)[0]);
  if (vector.dtype() == DType::Bool) throw call.error("{} takes numbers, not {}", name, to_string(vector.type()));
  return loop::combine_lanes(*operation, vector);
}

Expr ExpressionReader::read_call(const Syntax& call) {
  if (call[0].is_name("len")) return read_length(call);
  const bool is_builtin = call[0].is_name("min") || call[0].is_name("max") || call[0].is_name("abs");
  const std::string name = is_builtin ? call[0].text : script.callee(call);
  if (name == "if_then_else") {
    const auto arguments = arguments_of(call, {"cond", "t", "f", "dtype"}, 3);
    return read_choice(*arguments[0], *arguments[1], *arguments[2]);
  }
  if (Expr value = read_conversion(name, call); value.defined()) return value;
  if (Expr value = read_vector_function(name, call); value.defined()) {
    require_one_iteration(call);
    return value;
  }
  if (Expr value = read_warp_function(name, call); value.defined()) return value;
  if (name.empty()) throw call.error("only the functions of T can be called");
  if (name == "call_packed") throw call.error("T.call_packed must be a statement, or the whole value of an assignment");
  const std::vector<std::string> names = function_names();
  if (std::ranges::count(names, name) == 0)
    throw call.error("T.{} is not a function that gives a number{}", name, did_you_mean(name, names));
  std::vector<Expr> operands;
  for (const Syntax& argument : std::span(call.children).subspan(1)) {
    // Older versions of TVM state the type of each call.
    if (!argument.is(Kind::Keyword) || argument.text != "dtype") operands.push_back(read(argument));
  }
  return apply_function(name, std::move(operands));
}

}  // namespace ferrule::script
