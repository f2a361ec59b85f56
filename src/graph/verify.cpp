#include "graph/verify.h"

#include <algorithm>
#include <unordered_set>

#include "loop/traverse.h"

namespace ferrule {
namespace {

using Names = std::unordered_set<std::string_view>;
using Symbols = std::unordered_set<const loop::ExprNode*>;

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), in_scope_(program.value_count()), defined_(program.value_count()) {}

  /// `symbols` are those bound around the region.
  void check(const Region& region, Symbols symbols) {
    Names names;
    for (const Value argument : region.arguments) {
      define(argument, nullptr, names);
      for (const Dim& dim : argument.shape()) {
        if (is_symbol(dim)) symbols.insert(dim.get());
      }
    }
    for (const Value argument : region.arguments) {
      for (const Dim& dim : argument.shape()) check_bound(dim, symbols);
    }
    for (const auto& node : region.nodes) {
      try {
        check(*node, symbols, names);
      } catch (const Error& error) {
        throw internal_error("{}: {}", describe(*node), error.what());
      }
    }
    for (const Value result : region.results) check_in_scope(result);

    for (const Value argument : region.arguments) in_scope_[argument.id()] = {};
    for (const auto& node : region.nodes) {
      for (const Value output : node->outputs) in_scope_[output.id()] = {};
    }
  }

 private:
  void check(const Node& node, Symbols& symbols, Names& names) {
    if (!has_valid_origin(node)) throw internal_error("its origin is not among the sources");
    for (const Value input : node.inputs) check_in_scope(input);
    for (const Dim& symbol : node.bound_symbols) {
      if (!symbols.insert(symbol.get()).second) throw internal_error("the symbol {} is bound twice", symbol->name);
    }
    for (const Region& region : node.regions) check(region, symbols);
    for_each_dim(node, [&](const Dim& dim) { check_bound(dim, symbols); });
    check_types(node);
    for (const Value output : node.outputs) define(output, &node, names);
  }

  static void check_types(const Node& node) {
    Inference inference{node.inputs, node.regions};
    const std::vector<TensorType> types = node.op.infer(inference);
    if (types.size() != node.outputs.size()) {
      throw internal_error("it has {} results, but its shape rule gives {}", node.outputs.size(), types.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      const TensorType expected{types[i].dtype, simplified(types[i].shape)};
      if (same(expected, node.outputs[i].type())) continue;
      throw internal_error("result {} is {}, but its shape rule gives {}", i, to_string(node.outputs[i].type()),
                           to_string(expected));
    }
  }

  void define(Value value, const Node* producer, Names& names) {
    if (!has_valid_id(value) || defined_[value.id()] || value.producer() != producer) {
      throw internal_error("{} is not defined exactly once", describe(value));
    }
    if (!value.name().empty() && !names.insert(value.name()).second)
      throw internal_error("two values are named \"{}\"", value.name());
    defined_[value.id()] = true;
    in_scope_[value.id()] = value;
  }

  void check_in_scope(Value value) const {
    if (!has_valid_id(value) || in_scope_[value.id()] != value) {
      throw internal_error("{} is used before its definition or outside its region", describe(value));
    }
  }

  static void check_bound(const Dim& dim, const Symbols& symbols) {
    for (const Dim& symbol : loop::variables_in(dim)) {
      if (!symbols.contains(symbol.get()))
        throw internal_error("the symbol {} is used before anything binds it", symbol->name);
    }
  }

  bool has_valid_id(Value value) const { return value && value.id() >= 0 && value.id() < program_.value_count(); }

  bool has_valid_origin(const Node& node) const {
    return std::ranges::all_of(node.origin,
                               [&](int source) { return source >= 0 && source < std::ssize(program_.info().sources); });
  }

  static std::string describe(Value value) {
    if (!value) return "an absent value";
    return value.name().empty() ? fmt::format("value {}", value.id()) : fmt::format("the value \"{}\"", value.name());
  }

  std::string describe(const Node& node) const {
    if (node.origin.empty() || !has_valid_origin(node)) return std::string(node.op.name());
    return fmt::format("{} from {}", node.op.name(), program_.info().describe(node.origin));
  }

  const Program& program_;
  Values in_scope_;  ///< By id.
  std::vector<bool> defined_;
};

}  // namespace

void verify_program(const Program& program) {
  Verifier(program).check(program.body(), {});
  if (program.output_names().size() != program.outputs().size()) {
    throw internal_error("there are {} names for {} outputs", program.output_names().size(), program.outputs().size());
  }
  Names names;
  for (const std::string& name : program.output_names()) {
    if (!names.insert(name).second) throw internal_error("two outputs are named \"{}\"", name);
  }
}

}  // namespace ferrule
