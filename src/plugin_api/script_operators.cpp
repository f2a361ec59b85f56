#include "plugin_api/script_operators.h"

#include <algorithm>

#include "ops/script_call.h"
#include "os/regular_file.h"

namespace ferrule::plugin_api {
namespace {

using loop::Expr;

constexpr std::string_view operator_prefix = "op.";

/// No expression for anything else.
Expr number_in(const ffi::Any& value) {
  if (value.tag() == FERRULE_INT) return value.integer();
  return value.tag() == FERRULE_FLOAT ? Expr(value.real()) : Expr();
}

/// An attribute of another kind is there too, undefined, so that it is not mistaken for an absent one.
std::map<std::string, Expr> numbers_among(const ffi::Any& attributes) {
  std::map<std::string, Expr> numbers;
  for (const ffi::Any& attribute : attributes.items()) {
    if (attribute.items().size() != 2) attribute.refuse("a name and a value");
    numbers[attribute.items()[0].string()] = number_in(attribute.items()[1]);
  }
  return numbers;
}

script::Lists lists_among(const ffi::Any& attributes) {
  script::Lists lists;
  for (const ffi::Any& attribute : attributes.items()) {
    const ffi::Any& value = attribute.items()[1];
    if (value.tag() != FERRULE_LIST) continue;
    std::vector<Expr> items;
    for (const ffi::Any& item : value.items()) items.push_back(number_in(item));
    if (std::ranges::all_of(items, &Expr::defined)) lists[attribute.items()[0].string()] = std::move(items);
  }
  return lists;
}

}  // namespace

KernelFile read_kernel_file(const std::filesystem::path& path) { return {path.native(), read_file(path)}; }

std::map<std::string, ffi::Function> operators_in(const KernelFile& file) {
  const auto script = std::make_shared<const script::Script>(file.name, file.text);
  std::map<std::string, ffi::Function> operators;
  for (const script::Definition& definition : script->definitions) {
    if (definition.op.empty()) continue;
    // Shapes that depend on a list have no meaning until a node gives it.
    if (!definition.is_elementwise && script::list_parameters(*script, definition).empty()) {
      script::read_signature(*script, definition);
    }
    const auto convert = [script, &definition](const std::vector<std::optional<Value>>& given,
                                               const ffi::Any& attributes, int64_t /*output_count*/) {
      Values inputs;
      for (const std::optional<Value>& input : given) {
        if (!input) throw model_error("it needs an input at position {}", inputs.size());
        inputs.push_back(*input);
      }
      const std::map<std::string, Expr> numbers = numbers_among(attributes);
      return ops::call_script(*script, definition, inputs, numbers, lists_among(attributes));
    };
    if (!operators.emplace(definition.op, ffi::Function::typed(convert)).second) {
      throw script->explain(definition.syntax.error("the operator {} is defined twice", definition.op));
    }
  }
  if (!operators.empty()) return operators;
  throw input_error("{} defines no operator", file.name).with_help("put @T.op or @T.elementwise above a function");
}

std::map<std::string, ffi::Any> custom_operators(const ffi::Registry& registry, std::span<const KernelFile> files) {
  std::map<std::string, ffi::Any> operators;
  for (const KernelFile& file : files) {
    for (const auto& [name, convert] : operators_in(file)) {
      if (!operators.emplace(name, convert.value()).second)
        throw input_error("{} defines {} a second time", file.name, name);
    }
  }
  for (const std::string& name : registry.names(operator_prefix)) {
    if (const ffi::Function convert = registry.find(std::string(operator_prefix) + name))
      operators.emplace(name, convert.value());
  }
  return operators;
}

}  // namespace ferrule::plugin_api
