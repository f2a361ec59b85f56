#include "importers/onnx/custom_operators.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffi/function.h"
#include "loop/printer.h"

namespace ferrule::onnx {
namespace {

std::string full_name(const GraphNode& node) { return node.domain.empty() ? node.op : node.domain + "::" + node.op; }

/// None for a graph or a type.
template <typename T>
ffi::Any packed(const T& value) {
  if constexpr (std::is_constructible_v<ffi::Any, T>) {
    return value;
  } else if constexpr (requires { value.front(); }) {
    return ffi::pack(value);
  } else {
    return {};
  }
}

bool is_identifier(const std::string& name) {
  const auto is_word_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name[0] > '9' && std::ranges::all_of(name, is_word_part) && !loop::is_keyword(name);
}

}  // namespace

const ffi::Any* find_custom_operator(const ImportOptions& options, const GraphNode& node) {
  const auto found = options.operators.empty() ? options.operators.end() : options.operators.find(full_name(node));
  return found == options.operators.end() ? nullptr : &found->second;
}

Items convert_custom(const ffi::Any& convert, const GraphNode& node, const Items& inputs,
                     const Attributes& attributes) {
  std::vector<ffi::Any> values;
  for (const Item& input : inputs) {
    if (input && !input.is_tensor()) throw model_error("its input \"{}\" must be a tensor", node.inputs[values.size()]);
    values.push_back(input ? ffi::pack(input.value) : ffi::Any());
  }
  std::vector<ffi::Any> pairs;
  for (const auto& [name, value] : attributes) {
    const ffi::Any plain = std::visit([](const auto& held) { return packed(held); }, value);
    if (!plain.is_none()) pairs.push_back(ffi::Any::list({name, plain}));
  }
  const auto outputs =
      ffi::Function(convert).call<Values>(std::move(values), std::move(pairs), std::ssize(node.outputs));
  return {outputs.begin(), outputs.end()};
}

std::string kernel_skeleton(const GraphNode& node) {
  std::vector<std::string> parameters;
  const size_t inputs = std::max<size_t>(node.inputs.size(), 1);
  const size_t outputs = std::max<size_t>(node.outputs.size(), 1);
  for (size_t i = 0; i < inputs + outputs; ++i) {
    parameters.push_back(fmt::format("{}{}: T.Buffer((\"n\", \"m\"), \"float32\")", i < inputs ? 'X' : 'Y',
                                     i < inputs ? i : i - inputs));
  }
  for (const auto& [name, value] : node.attributes) {
    if (!is_identifier(name)) continue;
    if (std::holds_alternative<int64_t>(value)) parameters.push_back(name + ": T.int64");
    if (std::holds_alternative<float>(value)) parameters.push_back(name + ": T.float32");
    if (std::holds_alternative<std::vector<int64_t>>(value)) parameters.push_back(name + ": T.List[T.int64]");
    if (std::holds_alternative<std::vector<float>>(value)) parameters.push_back(name + ": T.List[T.float32]");
  }
  std::string text = fmt::format(
      "from ferrule import script as T\n\n@T.op({}, outputs={})\ndef kernel(\n    {},\n):\n    for i, j in T.grid(n, "
      "m):",
      loop::in_quotes(full_name(node)), outputs, fmt::join(parameters, ",\n    "));
  for (size_t i = 0; i < outputs; ++i) text += fmt::format("\n        Y{}[i, j] = X0[i, j]", i);
  return text;
}

}  // namespace ferrule::onnx
