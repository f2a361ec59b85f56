// A kernel's parameters and sizes.

#include <algorithm>
#include <utility>

#include "base/tensor.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "script/kernel_reader.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

Statements KernelReader::read_header() {
  for (const Syntax& parameter : definition.parameters()) declare_parameter(parameter);
  // Only now, as a shape may name a scalar parameter that comes later.
  for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
    const Syntax& type = definition.parameters()[i][0];
    if (kernel_.parameters[i].items || (!type.is(Kind::Call) && !type.is(Kind::Subscript))) continue;
    const auto arguments = arguments_of(type, {"shape", "dtype", "align", "offset_factor", "scope"}, 1);
    match(kernel_.parameters[i], kernel_.parameters[i].name, *arguments[0], arguments[1]);
  }
  Statements body = definition.body();
  while (!body.empty() && read_declaration(body.front())) body = body.subspan(1);
  check_signature();
  for (const Parameter& parameter : kernel_.parameters) kernel_.function.parameters.push_back(parameter.variable);
  std::ranges::copy(kernel_.sizes, std::back_inserter(kernel_.function.parameters));
  return body;
}

void KernelReader::declare_parameter(const Syntax& syntax) {
  if (list_type_of(script, syntax) != nullptr) return declare_list(syntax);
  const Syntax& type = syntax[0];
  if (type.is_name("None"))
    throw syntax.error("{} needs a type, such as T.Buffer((\"n\",), \"float32\") or T.float32", syntax.text);
  Parameter& parameter = kernel_.parameters.emplace_back(Parameter{syntax.text});
  const bool is_buffer = (type.is(Kind::Call) || type.is(Kind::Subscript)) && script.member(type[0]) == "Buffer";
  const bool is_scalar = !is_buffer && script.member(type) != "handle";
  const loop::Type held = is_scalar ? read_type(type) : DType::Handle;
  if (held.is_vector()) throw type.error("a parameter cannot be a vector");
  parameter.type.dtype = held.dtype;
  parameter.variable = loop::variable(syntax.text, held);
  if (!syntax[1].is_name("None")) {
    if (!is_scalar) throw syntax[1].error("a buffer cannot have a default");
    parameter.fallback = at(syntax[1].position, [&] { return widened_to(held, read(syntax[1])); });
    if (!parameter.fallback.constant()) throw syntax[1].error("a default must be a constant");
  }
  bind_given(parameter.variable);
}

void KernelReader::declare_list(const Syntax& syntax) {
  const std::vector<Expr> items = read_list(syntax, lists_);
  const Array array{read_type(*list_type_of(script, syntax)).dtype,
                    {Scalar::of_integer(DType::I64, std::ssize(items))}};
  const Expr address = loop::variable(syntax.text, DType::Handle);
  kernel_.parameters.push_back({.name = syntax.text, .type = array, .variable = address, .items = items});
  scope.names[syntax.text] = {.value = address, .array = array, .items = items};
}

void KernelReader::bind_given(const Expr& variable) {
  const auto known = known_.find(variable->name);
  scope.names[variable->name] = {known != known_.end() ? known->second : variable};
}

bool KernelReader::read_declaration(const Syntax& statement) {
  if (!statement.is(Kind::Assign)) return script.callee(statement) == "func_attr";
  const Statements targets = items_of(statement[0]);
  const Statements values = items_of(statement[1]);
  const auto declares_size = [&](const Syntax& value) {
    const std::string name = script.callee(value);
    const bool has_value = value.children.size() > 1 && !value[1].is(Kind::Keyword);
    return is_one_of(name, {"var", "Var", "SizeVar"}) || (is_one_of(name, {"int32", "int64"}) && !has_value);
  };
  if (targets.size() != values.size() ||
      !std::ranges::all_of(targets, [](const Syntax& x) { return x.is(Kind::Name); }))
    return false;
  if (std::ranges::all_of(values, declares_size)) {
    for (const Syntax& target : targets) declare_size(target.text);
    return true;
  }
  if (script.callee(statement[1]) != "match_buffer") return false;
  const auto arguments = arguments_of(statement[1], {"param", "shape", "dtype", "align", "offset_factor", "scope"}, 2);
  const auto parameter = std::ranges::find(kernel_.parameters, arguments[0]->text, &Parameter::name);
  if (parameter == kernel_.parameters.end() || parameter->type.dtype != DType::Handle) {
    throw arguments[0]->error("expected a parameter of the type T.handle that is not matched yet");
  }
  at(statement.position, [&] { match(*parameter, targets[0].text, *arguments[1], arguments[2]); });
  return true;
}

void KernelReader::declare_size(const std::string& name) {
  if (!scope.names.contains(name)) bind_given(kernel_.sizes.emplace_back(loop::size_variable(name)));
}

void KernelReader::match(Parameter& parameter, const std::string& name, const Syntax& shape, const Syntax* dtype) {
  const Binding binding = read_buffer(parameter.variable, shape, dtype, /*declares_sizes=*/true);
  if (!std::ranges::all_of(binding.array->shape, loop::is_stable))
    throw shape.error("a shape cannot depend on a buffer's elements");
  parameter.type = *binding.array;
  scope.names[name] = binding;
}

Binding KernelReader::read_buffer(const Expr& pointer, const Syntax& shape, const Syntax* dtype, bool declares_sizes) {
  const loop::Type type = dtype != nullptr ? read_type(*dtype) : DType::F32;
  Array array{type.dtype};
  for (const Syntax& written : items_of(resolved(shape))) {
    const Syntax& size = resolved(written);
    array.shape.push_back(
        loop::simplify(size.is(Kind::String) ? read_quoted_size(size, declares_sizes) : read_index(written)));
    if (array.shape.back()->bounds.max < 0) throw size.error("a size cannot be negative");
  }
  if (type.is_vector()) array.shape.emplace_back(Scalar::of_integer(DType::I64, type.lanes));
  if (array.shape.size() > max_rank) throw shape.error("a buffer has at most {} axes", max_rank);
  return {pointer, std::move(array), type.is_vector()};
}

Expr KernelReader::read_quoted_size(const Syntax& size, bool declares_sizes) {
  const auto declare = [&](const auto& self, const Syntax& part) -> void {
    if (part.is(Kind::Name)) declare_size(part.text);
    for (const Syntax& child : Statements(part.children).subspan(part.is(Kind::Call) ? 1 : 0)) self(self, child);
  };
  try {
    const std::vector<Syntax> parts = parse(size.text, Dialect::KernelScript);
    if (parts.size() != 1) throw size.error("expected a size");
    if (declares_sizes) declare(declare, parts[0]);
    return read_index(parts[0]);
  } catch (const PlacedError& error) {
    throw error_at(size.position, error.cause);
  }
}

void KernelReader::check_signature() {
  for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
    const Parameter& parameter = kernel_.parameters[i];
    if (parameter.type.dtype == DType::Handle) {
      throw definition.parameters()[i].error("{} needs a T.match_buffer at the top of the function", parameter.name);
    }
  }
  // An operator's node has its lists as constant inputs, ahead of the others.
  const auto is_list = [](const Parameter& parameter) { return parameter.items.has_value(); };
  const size_t lists = std::ranges::stable_partition(kernel_.parameters, is_list).begin() - kernel_.parameters.begin();
  std::vector<const Parameter*> given;
  for (const Parameter& parameter : kernel_.parameters) {
    if (parameter.is_buffer()) given.push_back(&parameter);
  }
  if (!definition.op.empty()) {
    if (given.size() <= lists + definition.outputs) {
      throw definition.syntax.error("the operator needs an input buffer, and then {} for its outputs",
                                    definition.outputs);
    }
    given.resize(given.size() - definition.outputs);
    for (const Parameter* input : given) inputs_.insert(input->variable->id);
  }
  for (const Expr& size : kernel_.sizes) {
    const auto tells = [&](const Parameter* buffer) {
      return std::ranges::any_of(buffer->type.shape, [&](const Expr& dim) { return loop::same(dim, size); });
    };
    if (known_.contains(size->name) || std::ranges::any_of(given, tells)) continue;
    throw definition.syntax.error(
        "nothing tells the size {}: it must be a whole axis of an input, or a scalar parameter", size->name);
  }
}

}  // namespace ferrule::script
