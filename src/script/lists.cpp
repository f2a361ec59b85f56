// Parameters that take a node's list attributes. Their elements are known when the model is compiled.

#include "loop/simplify.h"
#include "loop/typing.h"
#include "script/expressions.h"

namespace ferrule::script {

using loop::Expr;

const Syntax* list_type_of(const Script& script, const Syntax& parameter) {
  const Syntax& type = parameter[0];
  const bool is_list =
      type.is(Syntax::Kind::Subscript) && type.children.size() == 2 && script.member(type[0]) == "List";
  return is_list ? &type[1] : nullptr;
}

std::vector<std::string> list_parameters(const Script& script, const Definition& definition) {
  std::vector<std::string> names;
  for (const Syntax& parameter : definition.parameters()) {
    if (list_type_of(script, parameter) != nullptr) names.push_back(parameter.text);
  }
  return names;
}

std::vector<Expr> ExpressionReader::read_list(const Syntax& parameter, const Lists& lists) {
  const loop::Type type = read_type(*list_type_of(script, parameter));
  if (type.is_vector()) throw parameter[0].error("a list cannot hold vectors");
  std::vector<Expr> items;
  if (const auto given = lists.find(parameter.text); given != lists.end()) {
    items = given->second;
  } else if (const Syntax& fallback = resolved(parameter[1]); fallback.is_sequence()) {
    for (const Syntax& item : fallback.children) items.push_back(read(item));
  } else if (fallback.is_name("None")) {
    throw parameter.error("it needs the attribute \"{}\", a list of numbers", parameter.text);
  } else {
    throw parameter[1].error("the default of a list must be a tuple");
  }
  for (Expr& item : items) {
    item = at(parameter.position, [&] { return widened_to(type, item); });
    if (!item.constant()) throw parameter[1].error("a default must be a constant");
  }
  return items;
}

const std::vector<Expr>* ExpressionReader::find_list(const Syntax& syntax) const {
  const auto found = syntax.is(Syntax::Kind::Name) ? scope.names.find(syntax.text) : scope.names.end();
  return found != scope.names.end() && found->second.items ? &*found->second.items : nullptr;
}

Expr ExpressionReader::read_list_item(const Syntax& subscript) {
  const std::vector<Expr>* items = find_list(subscript[0]);
  if (items == nullptr) return {};
  if (subscript.children.size() != 2) throw subscript.error("a list takes one index");
  const Syntax& index = subscript[1];
  const bool is_in_memory = find_buffer(subscript[0]) != nullptr;
  if (is_in_memory && index.is(Syntax::Kind::Slice)) return {};

  const Expr position = read(index);
  const bool is_scalar_integer = is_integer(position.dtype()) && position.lanes() == 1;
  const auto place = is_scalar_integer ? loop::simplify(loop::as_index(position)).integer() : std::nullopt;
  if (place && *place >= 0 && *place < std::ssize(*items)) return (*items)[*place];
  // A branch that never runs may look past the end, so a kernel leaves that to its bounds check.
  if (is_in_memory) return {};
  if (!place) throw index.error("this must be known when the model is compiled");
  throw index.error("the index {} is out of bounds for {}, whose length is {}", *place, subscript[0].text,
                    items->size());
}

Expr ExpressionReader::read_length(const Syntax& call) {
  const std::vector<Expr>* items = find_list(*arguments_of(call, {"list"}, 1)[0]);
  if (items == nullptr) throw call.error("len takes a parameter that is a list");
  return std::ssize(*items);
}

}  // namespace ferrule::script
