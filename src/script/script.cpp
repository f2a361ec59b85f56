#include "script/script.h"

#include <algorithm>

#include "base/near_matches.h"
#include "script/operators.h"

namespace ferrule::script {
namespace {

using Kind = Syntax::Kind;

std::string operator_name(const Syntax& syntax) {
  if (!syntax.is(Kind::String) || syntax.text.empty() || syntax.text.ends_with(':')) {
    throw syntax.error("expected the name of an operator, such as \"com.example::Name\"");
  }
  for (const std::string_view default_domain : {"ai.onnx::", "::"}) {
    if (syntax.text.starts_with(default_domain)) return syntax.text.substr(default_domain.size());
  }
  return syntax.text;
}

void decorate(Definition& definition, const Syntax& decorator, const std::string& name) {
  const bool is_call = decorator.is(Kind::Call);
  if (name == "prim_func") {
    if (!is_call) return;
    // The others are TVM's, and change nothing here.
    const Syntax* checks = arguments_of(decorator, {"check_bounds", "private", "check_well_formed", "s_tir"}, 0)[0];
    if (checks != nullptr && !checks->is_name("True") && !checks->is_name("False"))
      throw checks->error("expected True or False");
    definition.checks_bounds = checks == nullptr || checks->is_name("True");
  } else if (!is_call || (name != "op" && name != "elementwise")) {
    throw decorator.error("expected @T.prim_func, @T.op(\"domain::Name\") or @T.elementwise(\"domain::Name\")");
  } else if (!definition.op.empty()) {
    throw decorator.error("a function can stand for only one operator");
  } else if (name == "elementwise") {
    definition.op = operator_name(*arguments_of(decorator, {"name"}, 1)[0]);
    definition.is_elementwise = true;
  } else {
    const auto arguments = arguments_of(decorator, {"name", "outputs"}, 1);
    definition.op = operator_name(*arguments[0]);
    if (arguments[1] == nullptr) return;
    const int64_t outputs = arguments[1]->is(Kind::Number) ? read_number(*arguments[1]).integer().value_or(0) : 0;
    if (outputs < 1) throw arguments[1]->error("expected a positive whole number");
    definition.outputs = outputs;
  }
}

void define(Script& script, Syntax syntax) {
  if (syntax[0].children.empty()) throw syntax.error("a function needs @T.prim_func, @T.op or @T.elementwise");
  Definition definition{std::move(syntax)};
  for (const Syntax& decorator : definition.syntax[0].children) {
    const Syntax& path = decorator.is(Kind::Call) ? decorator[0] : decorator;
    // The source of a decorated Python function comes without its imports.
    if (path.is(Kind::Member) && path[0].is(Kind::Name)) script.modules.insert(path[0].text);
    decorate(definition, decorator, script.member(path));
  }
  for (const Definition& other : script.definitions) {
    if (other.name() == definition.name()) throw definition.syntax.error("{} is defined twice", other.name());
  }
  std::set<std::string_view> names;
  for (const Syntax& parameter : definition.parameters()) {
    if (!names.insert(parameter.text).second) throw parameter.error("two parameters are named {}", parameter.text);
  }
  script.definitions.push_back(std::move(definition));
}

std::string_view line_of(std::string_view text, int number) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  for (int line = 1; line < number && !text.empty(); ++line) {
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

Script::Script(std::string file_name, std::string source) : file(std::move(file_name)), text(std::move(source)) {
  try {
    for (Syntax& statement : parse(text, Dialect::KernelScript)) {
      if (statement.is(Kind::Definition)) {
        define(*this, std::move(statement));
      } else if (statement.is(Kind::Import)) {
        if (statement.text != "tvm" && statement.text != "ferrule") continue;
        for (const Syntax& name : statement.children) modules.insert(name.text);
      } else if (!statement.is(Kind::Assign) || !statement[0].is(Kind::Name)) {
        throw statement.error("a file of kernels holds only imports, constants and decorated functions");
      } else if (!constants.emplace(statement[0].text, statement[1]).second) {
        throw statement.error("{} is defined twice", statement[0].text);
      }
    }
  } catch (const PlacedError& error) {
    throw explain(error);
  }
}

const Definition& Script::find(const std::string& name) const {
  std::vector<std::string> names;
  for (const Definition& definition : definitions) {
    if (definition.name() == name) return definition;
    names.push_back(definition.name());
  }
  throw input_error("{} has no function named \"{}\"{}", file, name, did_you_mean(name, names));
}

std::string Script::place(Position position) const {
  return fmt::format("{}:{}:{}", file, position.line, position.column);
}

Error Script::explain(const PlacedError& error) const {
  const std::string_view line = line_of(text, error.position.line);
  std::string indent;
  for (const char c : line) {
    const bool starts_character = (c & 0xc0) != 0x80;
    if (starts_character && std::ssize(indent) + 1 < error.position.column) indent += c == '\t' ? c : ' ';
  }
  const std::string_view cause = error.cause.what();
  const size_t help = std::min(cause.find('\n'), cause.size());
  return {error.kind(), fmt::format("{}: {}\n{}\n{}^{}", place(error.position), cause.substr(0, help), line, indent,
                                    cause.substr(help))};
}

std::string Script::member(const Syntax& syntax) const {
  if (!syntax.is(Kind::Member)) return "";
  if (syntax[0].is(Kind::Name) && modules.contains(syntax[0].text)) return syntax.text;
  const std::string owner = member(syntax[0]);
  return owner.empty() ? "" : owner + "." + syntax.text;
}

std::vector<const Syntax*> arguments_of(const Syntax& call, std::initializer_list<std::string_view> names,
                                        size_t required) {
  std::vector<const Syntax*> arguments(names.size());
  for (size_t i = 1; i < call.children.size(); ++i) {
    const bool is_named = call[i].is(Kind::Keyword);
    const size_t place = is_named ? std::ranges::find(names, call[i].text) - names.begin() : i - 1;
    if (place >= names.size() || arguments[place] != nullptr)
      throw call[i].error("{} does not take this argument", call[0].text);
    arguments[place] = is_named ? &call[i][0] : &call[i];
  }
  for (size_t i = 0; i < required; ++i) {
    if (arguments[i] == nullptr) throw call.error("{} needs the argument {}", call[0].text, names.begin()[i]);
  }
  return arguments;
}

}  // namespace ferrule::script
