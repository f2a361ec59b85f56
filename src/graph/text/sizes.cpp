#include "graph/text/sizes.h"

#include <cmath>

#include "graph/text/literals.h"
#include "script/operators.h"

namespace ferrule::text {
namespace {

using enum Syntax::Kind;
using loop::Operation;

Dim read_literal(const Syntax& syntax) {
  if (is_real(syntax)) return read_scalar(syntax, DType::F64).real();
  return syntax.is(Name) ? Dim(read_scalar(syntax, DType::Bool)) : Dim(read_integer(syntax));
}

DType read_numeric_dtype(const Syntax& syntax) {
  const DType dtype = read_dtype(syntax);
  if (is_address(dtype)) throw syntax.error("expected a numeric type");
  return dtype;
}

/// float32(0.5), float32("-inf")
Dim read_typed_constant(const Syntax& type, const Syntax& value) {
  const DType dtype = read_numeric_dtype(type);
  if (value.is(String) && (value.text == "inf" || value.text == "-inf")) {
    return Scalar::of_real(dtype, value.text == "inf" ? HUGE_VAL : -HUGE_VAL);
  }
  return read_scalar(value, dtype);
}

}  // namespace

void SizeReader::declare(const Syntax& identifier, const Syntax& call) {
  loop::Interval bounds{0, loop::max_size};
  int64_t typical = 64;
  std::string name = identifier.text;
  for (const Syntax& argument : std::span(call.children).subspan(1)) {
    const std::string_view key = argument.is(Keyword) ? std::string_view(argument.text) : "";
    if (key == "min") {
      bounds.min = argument[0].is_name("None") ? loop::Interval{}.min : read_integer(argument[0]);
    } else if (key == "max") {
      bounds.max = argument[0].is_name("None") ? loop::Interval{}.max : read_integer(argument[0]);
    } else if (key == "typical") {
      typical = read_integer(argument[0]);
    } else if (key == "named") {
      name = read_string(argument[0]);
    } else {
      throw argument.error("a symbol takes min, max, typical and named, by keyword");
    }
  }
  if (bounds.min > bounds.max) throw call.error("the minimum {} is above the maximum {}", bounds.min, bounds.max);
  if (!symbols_.emplace(identifier.text, loop::size_variable(name, bounds, typical)).second) {
    throw identifier.error("the symbol {} is declared twice", identifier.text);
  }
}

Dim SizeReader::read_dim(const Syntax& syntax) {
  if (is_scalar(syntax)) return read_literal(syntax);
  if (syntax.is(Name)) return read_name(syntax);
  if (syntax.is(Operator)) return read_operator(syntax);
  if (syntax.is(Call) && syntax[0].is(Name)) return read_call(syntax);
  if (!syntax.is(Labelled)) throw syntax.error("expected a size");
  const Dim value = read_dim(syntax[0]);
  return labels_[syntax.text] = value;
}

TensorType SizeReader::read_type(const Syntax& syntax) {
  TensorType type{read_dtype(syntax.is(Subscript) ? syntax[0] : syntax)};
  for (const Syntax& size : dims_of_type(syntax)) {
    const Dim& dim = type.shape.emplace_back(read_dim(size));
    if (dim.dtype() != DType::I64) throw size.error("a size must be int64, not {}", long_name_of(dim.dtype()));
  }
  type.shape = simplified(std::move(type.shape));
  return type;
}

TensorType SizeReader::read_parameter_type(const Syntax& syntax) {
  declares_new_names_ = true;
  TensorType type = read_type(syntax);
  declares_new_names_ = false;
  return type;
}

Dim SizeReader::read_name(const Syntax& syntax) {
  if (const auto symbol = symbols_.find(syntax.text); symbol != symbols_.end()) return symbol->second;
  if (const auto label = labels_.find(syntax.text); label != labels_.end()) return label->second;
  if (syntax.text == "None" || syntax.text == "...") throw syntax.error("expected a size");
  if (!declares_new_names_) throw syntax.error("there is no symbol named {}", syntax.text);
  return symbols_[syntax.text] = loop::size_variable(syntax.text);
}

Dim SizeReader::read_operator(const Syntax& syntax) {
  std::vector<Dim> operands;
  for (const Syntax& operand : syntax.children) operands.push_back(read_dim(operand));
  if (operands.size() == 1 && syntax.text == "+") return operands[0];
  const auto [operation, is_mirrored] = script::operation_of(syntax.text, operands.size());
  if (is_mirrored) std::swap(operands[0], operands[1]);
  return script::at(syntax.position, [&] { return loop::apply(operation, operands); });
}

Dim SizeReader::read_call(const Syntax& syntax) {
  const std::string& name = syntax[0].text;
  const std::optional<Operation> operation = loop::operation_named(name);
  const bool converts = operation == Operation::Cast || operation == Operation::Bitcast;
  const bool is_lanewise = operation && loop::is_lanewise(*operation);
  const bool branches = operation == Operation::IfThenElse;
  if (!dtype_named(name) && !converts && !is_lanewise && !branches)
    throw syntax.error("{} is not a function of sizes", name);
  const size_t arity = converts ? 2 : operation ? loop::arity_of(*operation) : 1;
  if (syntax.children.size() != arity + 1)
    throw syntax.error("{} takes {} arguments, not {}", name, arity, syntax.children.size() - 1);
  if (!operation) return read_typed_constant(syntax[0], syntax[1]);

  const DType target = converts ? read_numeric_dtype(syntax[1]) : DType::I64;
  std::vector<Dim> operands;
  for (const Syntax& operand : std::span(syntax.children).subspan(converts ? 2 : 1))
    operands.push_back(read_dim(operand));
  return script::at(syntax.position, [&] {
    if (converts)
      return operation == Operation::Cast ? loop::cast(target, operands[0]) : loop::bitcast(target, operands[0]);
    return branches ? loop::if_then_else(operands[0], operands[1], operands[2]) : loop::apply(*operation, operands);
  });
}

}  // namespace ferrule::text
