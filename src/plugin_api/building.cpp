// The functions through which plugins add nodes and rewrite a program.
#include <algorithm>

#include "base/near_matches.h"
#include "graph/rewrite.h"
#include "ops/library.h"
#include "ops/sources.h"
#include "plugin_api/handles.h"

namespace ferrule::plugin_api {
namespace {

using ffi::Any;

/// A plugin may change or free its own memory while the program still needs the elements.
Tensor tensor_from(const Any& any) { return any.tensor().copy(); }

Value number_like(Value like, const Any& number, GraphBuilder& graph) {
  if (!like || like.dtype() >= DType::String) {
    throw input_error("a number takes its type from a numeric value among the inputs, and there is none");
  }
  const Scalar given = number.tag() == FERRULE_FLOAT ? Scalar::of_real(DType::F64, number.real())
                                                     : Scalar::of_integer(DType::I64, number.integer());
  const Scalar converted = given.cast(like.dtype());
  if (!is_float(like.dtype()) && converted.real() != given.real()) {
    throw input_error("{} cannot hold {}", long_name_of(like.dtype()), given.real());
  }
  return ops::constant(graph, Tensor::filled({}, converted));
}

/// Tensors and numbers become constants. A number takes the type of the last input that is not one.
Values inputs_from(std::span<const Any> given, const BuilderHandle& builder) {
  Values inputs(given.size());
  Value last;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].tag() == FERRULE_INT || given[i].tag() == FERRULE_FLOAT) continue;
    last = inputs[i] = given[i].tag() == FERRULE_TENSOR ? ops::constant(*builder.get(), tensor_from(given[i]))
                                                        : value_from(given[i], builder.scope);
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (!inputs[i]) inputs[i] = number_like(last, given[i], *builder.get());
  }
  return inputs;
}

std::span<const Any> pair_from(const Any& any, std::string_view what) {
  if (any.tag() != FERRULE_LIST || any.items().size() != 2) any.refuse(what);
  return any.items();
}

void read_field(const Any& any, bool& field) { field = any.integer() != 0; }
void read_field(const Any& any, int64_t& field) { field = any.integer(); }
void read_field(const Any& any, double& field) { field = any.real(); }
void read_field(const Any& any, std::string& field) { field = any.string(); }
void read_field(const Any& any, Tensor& field) { field = tensor_from(any); }
void read_field(const Any& any, Dim& field) { field = size_from(any); }

void read_field(const Any& any, DType& field) {
  const std::optional<DType> dtype = dtype_named(any.string());
  if (!dtype) throw input_error("\"{}\" is not an element type", any.string());
  field = *dtype;
}

void read_field(const Any& any, loop::Operation& field) {
  const std::optional<loop::Operation> operation = loop::operation_named(any.string());
  if (!operation) throw input_error("\"{}\" is not an operation", any.string());
  field = *operation;
}

void read_field(const Any& any, TensorType& field) {
  const std::span<const Any> parts = pair_from(any, "an element type and a shape");
  read_field(parts[0], field.dtype);
  for (const Any& size : parts[1].items()) field.shape.push_back(size.is_none() ? Dim() : size_from(size));
}

template <typename Item>
void read_field(const Any& any, std::vector<Item>& field) {
  field.clear();
  for (const Any& item : any.items()) read_field(item, field.emplace_back());
}

Op with_fields(const Op& op, std::span<const Any> given) {
  std::vector<std::string> names;
  std::vector<Attribute> fields;
  for (NamedAttribute& field : op.attributes()) {
    names.emplace_back(field.name);
    fields.push_back(std::move(field.value));
  }
  for (const Any& item : given) {
    const std::span<const Any> pair = pair_from(item, "a field's name and its value");
    const std::string& name = pair[0].string();
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) throw input_error("it has no field named \"{}\"{}", name, did_you_mean(name, names));
    try {
      std::visit([&](auto& field) { read_field(pair[1], field); }, fields[found - names.begin()]);
    } catch (const Error& error) {
      throw error.at(name);
    }
  }
  return op.with(fields);
}

void require_sizes(const Op& op) {
  for (const NamedAttribute& field : op.attributes()) {
    const auto* types = std::get_if<std::vector<TensorType>>(&field.value);
    if (types == nullptr) continue;
    for (const TensorType& type : *types) {
      if (!std::ranges::all_of(type.shape, &Dim::defined))
        throw input_error("only a library call may leave a size open");
    }
  }
}

/// A builder that copies a program does not know which names its symbols have, so the count is what keeps new ones
/// apart.
Values add_library_call(GraphBuilder& graph, ops::LibraryCall call, Values inputs) {
  static std::atomic<int64_t> count = 0;
  for (TensorType& type : call.results) {
    for (Dim& size : type.shape) {
      if (!size.defined()) size = call.symbols.emplace_back(graph.new_symbol(fmt::format("open_size_{}", ++count)));
    }
  }
  return ops::call_library(graph, std::move(call), std::move(inputs));
}

Any add_node(const BuilderHandle& builder, const std::string& name, const Any& inputs, const Any& fields) {
  GraphBuilder& graph = *builder.get();
  const Op& blank = builtin_op(name);
  try {
    const Op op = with_fields(blank, fields.items());
    Values operands = inputs_from(inputs.items(), builder);
    if (const auto* call = op.as<ops::LibraryCall>()) {
      return handles_for(builder.scope, add_library_call(graph, *call, std::move(operands)));
    }
    require_sizes(op);
    return handles_for(builder.scope, graph.add(op, std::move(operands)));
  } catch (const Error& error) {
    throw error.at(name);
  }
}

void check_replacements(const Node& node, const Values& replacements) {
  if (replacements.size() != node.outputs.size()) {
    throw input_error("the rule gave {} values for the {} of {}", replacements.size(), node.outputs.size(),
                      node.op.name());
  }
  for (size_t i = 0; i < replacements.size(); ++i) {
    if (same(replacements[i].type(), node.outputs[i].type())) continue;
    throw input_error("the rule gave {} for a result of {} that is {}", to_string(replacements[i].type()),
                      node.op.name(), to_string(node.outputs[i].type()));
  }
}

Program rewrite_with(const Program& program, const ffi::Function& rule) {
  GraphBuilder* graph = nullptr;
  // Set only for the copy of a node: the rule does not see the nodes that it adds, so it cannot run for ever.
  const Node* pending = nullptr;
  const auto note_original = [&](GraphBuilder& builder, const Node& original, const Values& /*inputs*/) {
    graph = &builder;
    pending = &original;
    return Values();
  };
  return translate(program, note_original, [&](const Node& node) {
    const Node* original = std::exchange(pending, nullptr);
    if (original == nullptr) return Values();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      GraphBuilder::set_name(node.outputs[i], original->outputs[i].name());
      GraphBuilder::set_uses(node.outputs[i], original->outputs[i].uses());
    }
    Values replacements = lend_builder(*graph, program.info(), [&](const BuilderHandle& builder) {
      return rule.call(builder, NodeHandle{{builder.scope, &node}});
    });
    // The names go to whichever values now stand for the results.
    for (const Value output : node.outputs) GraphBuilder::set_name(output, "");
    if (!replacements.empty()) check_replacements(node, replacements);
    return replacements;
  });
}

}  // namespace

Value value_from(const Any& any, const std::shared_ptr<Scope>& scope) {
  const ValueHandle& value = ffi::unpack<ValueHandle>(any);
  if (value.scope == scope) return value.part;
  throw input_error("this value comes from outside the current call of the rule or converter")
      .with_help("use the values that the call was given, those that they are made from, and those that it adds");
}

Values lend_builder(GraphBuilder& graph, const ProgramInfo& info, FunctionRef<Any(const BuilderHandle&)> call) {
  const auto scope = std::make_shared<Scope>(Scope{.builder = &graph, .info = &info});
  const auto close = [](Scope* open) { open->builder = nullptr; };
  const std::unique_ptr<Scope, decltype(close)> closing(scope.get());

  const Any returned = call({{scope, &graph}});
  if (returned.is_none()) return {};
  if (returned.tag() != FERRULE_LIST) return {value_from(returned, scope)};
  Values values;
  for (const Any& item : returned.items()) values.push_back(value_from(item, scope));
  return values;
}

void add_building_functions(ffi::Registry& registry) {
  registry.add("graph.add", add_node);
  registry.add("graph.rewrite", rewrite_with);
}

}  // namespace ferrule::plugin_api
