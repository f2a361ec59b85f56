// The functions through which plugins read a program.
#include <algorithm>
#include <array>

#include "base/near_matches.h"
#include "graph/op_table.h"
#include "graph/text/literals.h"
#include "graph/text/text.h"
#include "loop/printer.h"
#include "ops/ops.h"
#include "plugin_api/handles.h"
#include "target/target.h"

namespace ferrule::plugin_api {
namespace {

using ffi::Any;
using ffi::unpack;
using script::Syntax;

Any exported(const auto& field) { return field; }
Any exported(DType dtype) { return long_name_of(dtype); }
Any exported(loop::Operation operation) { return name_of(operation); }
Any exported(const Tensor& tensor) { return tensor ? Any(tensor) : Any(); }
Any exported(const TensorType& type);

Any exported(const Dim& size) {
  if (!size.defined()) return {};
  const std::optional<int64_t> fixed = size.dtype() == DType::I64 ? size.integer() : std::nullopt;
  return fixed ? Any(*fixed) : ffi::pack(SizeHandle{size});
}

template <typename Item>
Any exported(const std::vector<Item>& field) {
  std::vector<Any> items;
  items.reserve(field.size());
  for (const Item& item : field) items.push_back(exported(item));
  return Any::list(std::move(items));
}

Any exported(const TensorType& type) { return Any::list({exported(type.dtype), exported(type.shape)}); }

Any pair_of(std::string_view name, Any value) { return Any::list({name, std::move(value)}); }

Any fields_of(const NodeHandle& node) {
  std::vector<Any> pairs;
  for (const auto& [name, field] : node.get()->op.attributes()) {
    pairs.push_back(pair_of(name, std::visit([](const auto& held) { return exported(held); }, field)));
  }
  return Any::list(std::move(pairs));
}

Any target_fields(const Target& target) {
  return Any::list({pair_of("name", target.name), pair_of("triple", target.triple),
                    pair_of("features", target.features), pair_of("vector_bytes", target.vector_bytes)});
}

std::shared_ptr<Scope> scope_of(const Program& program) {
  return std::make_shared<Scope>(Scope{.program = program, .info = &program.info()});
}

Any nodes_of(const Program& program) {
  const std::shared_ptr<Scope> scope = scope_of(program);
  std::vector<Any> nodes;
  for_each_node(program.body(), [&](const Node& node) { nodes.push_back(ffi::pack(NodeHandle{{scope, &node}})); });
  return Any::list(std::move(nodes));
}

/// The inputs or the outputs, of a node or of a program.
template <Values Node::* of_node, Values Region::* of_program>
Any ends_of(const Any& owner) {
  if (holds<Program>(owner)) {
    const Program& program = unpack<Program>(owner);
    return handles_for(scope_of(program), program.body().*of_program);
  }
  const NodeHandle& node = unpack<NodeHandle>(owner);
  return handles_for(node.scope, node.get()->*of_node);
}

std::string name_in_model(const Any& part) {
  if (holds<ValueHandle>(part)) return unpack<ValueHandle>(part).get().name();
  const NodeHandle& node = unpack<NodeHandle>(part);
  const Origin& origin = node.get()->origin;
  return origin.empty() ? "" : node.scope->info->sources.at(origin.front()).name;
}

std::string text_of(const Any& part) {
  if (holds<SizeHandle>(part)) return loop::to_string(unpack<SizeHandle>(part).size);
  return to_text(unpack<Program>(part), {.elide_constants = true});
}

Any producer_of(const ValueHandle& value) {
  const Node* producer = value.get().producer();
  return producer != nullptr ? ffi::pack(NodeHandle{{value.scope, producer}}) : Any();
}

/// A formula such as "mul(x, sigmoid(x))", whose names stand for any values.
class Pattern {
 public:
  explicit Pattern(const std::string& text) : statements_(script::parse(text)) {
    if (statements_.size() != 1) throw input_error("expected one formula");
    check(statements_[0]);
  }

  /// The value of each name, in order of first appearance.
  std::optional<Values> match(Value value) const { return solve({{&statements_[0], value}}, Values(names_.size())); }

 private:
  struct Goal {
    const Syntax* formula;
    Value value;
  };

  /// Each commutative node may double the search.
  static constexpr int max_calls = 24;

  static std::string_view op_of(const Syntax& call) {
    const std::string_view name = call[0].text;
    return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
  }

  static bool is_commutative(std::string_view op) {
    constexpr std::array<std::string_view, 9> ops{"add", "mul", "min", "max", "and", "or", "xor", "equal", "not_equal"};
    return std::ranges::count(ops, op) > 0;
  }

  static bool is_number(Value value, const Syntax& number) {
    const Tensor& constant = value.constant();
    if (!constant || constant.size() != 1 || constant.dtype() >= DType::String) return false;
    const Scalar wanted = text::read_scalar(number, DType::F64);
    return constant.at(0).real() == (is_float(value.dtype()) ? wanted.cast(value.dtype()) : wanted).real();
  }

  void check(const Syntax& formula) {
    if (text::is_scalar(formula)) return;
    if (formula.is(Syntax::Kind::Name)) {
      if (std::ranges::count(names_, formula.text) == 0) names_.push_back(formula.text);
      return;
    }
    if (!formula.is(Syntax::Kind::Call)) throw input_error("expected a name, a number or a call");
    if (++calls_ > max_calls) throw input_error("it has more than {} calls", max_calls);
    builtin_op(op_of(formula));
    for (const Syntax& operand : std::span(formula.children).subspan(1)) check(operand);
  }

  std::optional<Values> solve(std::vector<Goal> goals, Values found) const {
    while (!goals.empty()) {
      const auto [formula, value] = goals.back();
      goals.pop_back();
      if (text::is_scalar(*formula)) {
        if (!is_number(value, *formula)) return std::nullopt;
      } else if (formula->is(Syntax::Kind::Name)) {
        Value& known = found[std::ranges::find(names_, formula->text) - names_.begin()];
        if (known && known != value) return std::nullopt;
        known = value;
      } else {
        const Node* node = value.producer();
        if (node == nullptr || node->op.name() != op_of(*formula) || node->output() != value) return std::nullopt;
        if (node->inputs.size() + 1 != formula->children.size()) return std::nullopt;
        for (size_t i = 0; i < node->inputs.size(); ++i) goals.push_back({&(*formula)[i + 1], node->inputs[i]});
        if (!is_commutative(node->op.name())) continue;
        if (std::optional<Values> in_order = solve(goals, found)) return in_order;
        std::swap(goals.end()[-1].value, goals.end()[-2].value);
      }
    }
    return found;
  }

  std::vector<Syntax> statements_;
  std::vector<std::string> names_;
  int calls_ = 0;
};

Any match_pattern(const ValueHandle& handle, const std::string& pattern) {
  const Value value = handle.get();
  try {
    const std::optional<Values> found = Pattern(pattern).match(value);
    return found ? handles_for(handle.scope, *found) : Any();
  } catch (const Error& error) {
    throw input_error("the pattern {}: {}", loop::in_quotes(pattern), error.what());
  }
}

Any size_arithmetic(const std::string& name, const Any& a, const Any& b) {
  using enum loop::Operation;
  for (const loop::Operation operation : {Add, Sub, Mul, FloorDiv, FloorMod, Min, Max}) {
    if (name != name_of(operation)) continue;
    return exported(simplified({loop::apply(operation, {size_from(a), size_from(b)})}).front());
  }
  throw input_error("\"{}\" is not an operation on sizes", name);
}

}  // namespace

void Scope::require_open() const {
  if (program || builder != nullptr) return;
  throw input_error("this belongs to a call of a rule, converter or importer that has returned");
}

Any handles_for(const std::shared_ptr<Scope>& scope, const Values& values) {
  std::vector<Any> handles;
  for (const Value value : values) handles.push_back(value ? ffi::pack(ValueHandle{{scope, value}}) : Any());
  return Any::list(std::move(handles));
}

Dim size_from(const Any& size) { return holds<SizeHandle>(size) ? unpack<SizeHandle>(size).size : Dim(size.integer()); }

const Op& builtin_op(std::string_view name) {
  if (const Op* op = ops::builtin_ops().find(name)) return *op;
  std::vector<std::string> known;
  for (const auto& entry : ops::builtin_ops().all()) known.emplace_back(entry.first);
  throw input_error("there is no operator named \"{}\"{}", name, did_you_mean(name, known));
}

void add_walking_functions(ffi::Registry& registry) {
  registry.add("graph.nodes", nodes_of);
  registry.add("graph.inputs", ends_of<&Node::inputs, &Region::arguments>);
  registry.add("graph.outputs", ends_of<&Node::outputs, &Region::results>);
  registry.add("graph.name", name_in_model);
  registry.add("graph.text", text_of);
  registry.add("graph.op", [](const NodeHandle& node) { return Any(node.get()->op.name()); });
  registry.add("graph.fields", fields_of);
  registry.add("graph.id", [](const ValueHandle& value) { return Any(value.get().id()); });
  registry.add("graph.dtype", [](const ValueHandle& value) { return exported(value.get().dtype()); });
  registry.add("graph.shape", [](const ValueHandle& value) { return exported(value.get().shape()); });
  registry.add("graph.constant", [](const ValueHandle& value) { return exported(value.get().constant()); });
  registry.add("graph.uses", [](const ValueHandle& value) { return Any(value.get().uses()); });
  registry.add("graph.producer", producer_of);
  registry.add("graph.match", match_pattern);
  registry.add("graph.size", size_arithmetic);
  registry.add("target.fields", target_fields);
}

}  // namespace ferrule::plugin_api
