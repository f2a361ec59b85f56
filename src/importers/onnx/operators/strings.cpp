#include "importers/onnx/operators/strings.h"

#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/regex_automaton.h"
#include "ops/broadcast.h"
#include "ops/library.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

Value require_strings(Value x) {
  if (x.dtype() != DType::String) throw model_error("it needs strings, not {}", long_name_of(x.dtype()));
  return x;
}

Value text_attribute(const NodeContext& node, std::string_view name) {
  return ops::constant(node.graph(), Tensor::of_strings({}, {node.text(name, "")}));
}

Value pairwise(const char* function, Value a, Value b, DType result) {
  const Shape shape = ops::broadcast_shape(require_strings(a).shape(), require_strings(b).shape());
  return ops::call_library(a.builder(), function, {ops::broadcast(a, shape), ops::broadcast(b, shape)}, {},
                           {result, shape});
}

Value convert_string_concat(const NodeContext& node) {
  return pairwise("library.string.join", node.input(0), node.input(1), DType::String);
}

Values convert_string_split(const NodeContext& node) {
  const Value x = require_strings(node.input(0));
  const ops::LibraryCall call{"library.string.split",
                              {node.integer("maxsplit", -1)},
                              {{DType::String, ops::joined({x.shape(), {Dim()}})}, {DType::I64, x.shape()}}};
  return ops::call_library(node.graph(), call, {x, text_attribute(node, "delimiter")});
}

Value convert_normalizer(const NodeContext& node) {
  const Value x = require_strings(node.input(0));
  if (x.rank() != 1 && x.rank() != 2) throw model_error("it needs a vector or one row, not {}", to_string(x.type()));
  const std::string action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const int wanted_case = action == "NONE" ? 0 : action == "LOWER" ? 1 : 2;
  const Values inputs = {x.rank() == 2 ? ops::squeeze(x, {0}) : x,
                         ops::constant(node.graph(), string_attribute(node, "stopwords"))};
  const Value kept = ops::call_library(node.graph(), "library.string.normalise", inputs,
                                       {node.flag("is_case_sensitive"), wanted_case}, {DType::String, {Dim()}});
  return x.rank() == 2 ? ops::unsqueeze(kept, {0}) : kept;
}

Value convert_full_match(const NodeContext& node) {
  const Value x = require_strings(node.input(0));
  return ops::call_library(node.graph(), "library.string.full_match", {x, text_attribute(node, "pattern")}, {},
                           {DType::Bool, x.shape()});
}

Value convert_tokenizer(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value x = require_strings(node.input(0));
  std::vector<std::string> patterns =
      node.has("separators") ? node.texts("separators") : std::vector{node.text("tokenexp")};
  if (patterns.empty()) throw model_error("it has no separators");
  const bool is_by_character = patterns == std::vector<std::string>{node.has("separators") ? "" : "."};
  const int64_t separators = node.has("separators") && !is_by_character ? std::ssize(patterns) : 0;
  if (is_by_character) patterns = {R"([\s\S])"};
  const int64_t min_length = node.integer("mincharnum");
  if (min_length < 1) throw model_error("mincharnum must be positive");
  const auto [starts, table] = automaton_for(patterns);
  const Values inputs = {x, ops::constant(graph, starts), ops::constant(graph, table),
                         text_attribute(node, "pad_value")};
  return ops::call_library(graph, "library.string.tokenize", inputs, {separators, min_length, node.flag("mark")},
                           {DType::String, ops::joined({x.shape(), {Dim()}})});
}

}  // namespace

Value equal_strings(Value a, Value b) { return pairwise("library.string.equal", a, b, DType::Bool); }

Value cast_strings(Value x, DType to) {
  if (x.dtype() == to) return x;
  GraphBuilder& graph = x.builder();
  if (to == DType::String) return ops::call_library(graph, "library.string.format", {x}, {}, {to, x.shape()});
  return ops::call_library(graph, "library.string.parse", {x, ops::scalar(graph, to, 0)}, {}, {to, x.shape()});
}

void add_string_converters(ConverterTable& table) {
  table.add("RegexFullMatch", 20, convert_full_match);
  table.add("StringConcat", 20, convert_string_concat);
  table.add("StringNormalizer", 10, convert_normalizer);
  table.add("StringSplit", 20, convert_string_split);
  table.add("com.microsoft", "Tokenizer", 1, convert_tokenizer);
}

}  // namespace ferrule::onnx
