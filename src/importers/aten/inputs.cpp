#include "importers/aten/inputs.h"

#include <algorithm>

#include "graph/define_op.h"
#include "importers/common/common.h"
#include "loop/simplify.h"
#include "ops/nn/common.h"
#include "ops/require.h"

namespace ferrule::aten {
namespace {

class InputBinder {
 public:
  InputBinder(GraphBuilder& graph, const Model& model, const ImportOptions& options)
      : graph_(graph), model_(model), options_(options) {}

  Inputs bind() {
    const std::vector<Operand>& items = model_.graph.inputs;
    // An axis whose size is a lone symbol gives it its value, and may come after an axis that is a formula of it.
    for (size_t i = 0; i < items.size(); ++i) inputs_.values.push_back(add(items[i], model_.input_roles[i]));
    for (size_t i = 0; i < items.size(); ++i) {
      if (model_.input_roles[i].kind == Role::Kind::User) conform(items[i], inputs_.values[i]);
    }
    check_guards();
    return std::move(inputs_);
  }

 private:
  Value add(const Operand& item, const Role& role) {
    if (role.kind == Role::Kind::Ignored) return {};
    if (role.kind == Role::Kind::User && !item.is_tensor) {
      return graph_.add_input(role.name, {declare_port(model_.graph, item, role.name).dtype, {}});
    }
    const TensorMeta& meta = model_.graph.tensor(item.name);
    if (role.kind == Role::Kind::Weight) return add_weight(role.name, meta);
    Shape shape;
    for (size_t axis = 0; axis < meta.sizes.size(); ++axis)
      shape.push_back(add_axis(role.name, axis, meta.sizes[axis]));
    if (meta.is_complex) shape.emplace_back(int64_t{2});
    return graph_.add_input(role.name, {meta.dtype, std::move(shape)});
  }

  Value add_weight(const std::string& name, const TensorMeta& meta) {
    const auto found = model_.weights.find(name);
    if (found == model_.weights.end()) throw model_error("the weight \"{}\" is missing", name);
    const Tensor& weight = found->second;
    if (weight.dtype() != meta.dtype || weight.shape().size() != meta.sizes.size() + (meta.is_complex ? 1 : 0)) {
      throw model_error("the weight \"{}\" is not of the type that the graph declares", name);
    }
    const bool is_given = options_.run_inputs && options_.run_inputs->contains(name);
    return is_given ? graph_.add_input(name, {weight.dtype(), to_shape(weight.shape())})
                    : ops::constant(graph_, weight);
  }

  Dim add_axis(const std::string& input, size_t axis, const Size& size) {
    if (size.formula.empty()) {
      if (size.value < 0 || size.value > SizeRange().max) {
        throw model_error("the input \"{}\" has the size {}", input, size.value.value_or(0));
      }
      return loop::simplify(*size.value);
    }
    const std::string symbol = lone_symbol(size.formula);
    if (inputs_.symbols.contains(symbol)) return inputs_.symbols.at(symbol);
    SizeRange range = range_of(symbol);
    range.typical = size.value;
    if (const auto asked = options_.shapes.find(input); asked != options_.shapes.end() && axis < asked->second.size()) {
      const SizeRange narrower = asked->second[axis].value_or(range);
      range = {std::max(range.min, narrower.min), std::min(range.max, narrower.max),
               narrower.typical ? narrower.typical : range.typical};
    }
    Dim dim = input_size(graph_, input, axis, range, symbol);
    if (!symbol.empty()) inputs_.symbols[symbol] = dim;
    return dim;
  }

  /// PyTorch traces as if sizes were at least 2, and then takes 0 and 1 all the same.
  SizeRange range_of(const std::string& symbol) const {
    SizeRange range;
    if (const auto found = model_.ranges.find(symbol); found != model_.ranges.end()) {
      if (found->second.min > 2) range.min = *found->second.min;
      range.max = std::min(range.max, found->second.max.value_or(range.max));
    }
    return range;
  }

  void conform(const Operand& item, Value& input) {
    if (!item.is_tensor) {
      const auto declared = model_.graph.integers.find(item.name);
      if (declared == model_.graph.integers.end()) return;
      const bool is_size = model_.ranges.contains(lone_symbol(declared->second.formula)) &&
                           model_.ranges.at(lone_symbol(declared->second.formula)).min >= 0;
      const Dim given = ops::read_sizes(input, is_size ? plain_sizes : loop::Interval()).front();
      input = ops::size_value(graph_, as_declared(item.name, declared->second, given));
      return;
    }
    Shape shape = input.shape();
    const std::vector<Size>& sizes = model_.graph.tensor(item.name).sizes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) shape[axis] = as_declared(item.name, sizes[axis], shape[axis]);
    input = ops::reshape(input, shape);
    shapes_[item.name] = input.shape();
  }

  /// The size in terms of PyTorch's symbols, so that sizes which it knows to be equal look equal here too.
  Dim as_declared(const std::string& input, const Size& size, const Dim& given) {
    if (size.formula.empty()) return given;
    std::vector<std::string> unknown = symbols_in(size.formula);
    std::erase_if(unknown, [&](const std::string& symbol) { return inputs_.symbols.contains(symbol); });
    if (unknown.size() == 1) solve(size.formula, unknown.front(), given);
    const Dim declared = evaluate_size(size.formula, inputs_.symbols);
    if (!declared.defined()) return given;
    check(given == declared, fmt::format("the input \"{}\" has the size {{}} where the program needs {{}}", input),
          {given, declared});
    return declared;
  }

  /// A derived dimension, such as `2 * n + 1`, may be all that tells `n`.
  void solve(const std::string& formula, const std::string& symbol, const Dim& given) {
    const auto value_at = [&](const Dim& value) {
      Symbols symbols = inputs_.symbols;
      symbols[symbol] = value;
      return evaluate_size(formula, symbols);
    };
    const Dim trial = loop::size_variable(symbol);
    const Dim offset = value_at(int64_t{0});
    if (!offset.defined()) return;
    const std::optional<Dim> slope = loop::divide_exactly(loop::simplify(value_at(trial) - offset), trial);
    if (!slope || !(slope->integer() > 0)) return;
    inputs_.symbols[symbol] = loop::simplify(loop::floor_div(given - offset, *slope));
  }

  /// A trace follows one way through the Python code, and its guards say for which sizes that is the way.
  void check_guards() {
    for (const std::string& guard : model_.guards) {
      const Dim holds = evaluate_guard(guard, shapes_);
      if (!holds.defined() || guard.find('{') != std::string::npos) continue;
      check(holds, fmt::format("the program was exported for inputs where {}", guard));
    }
  }

  void check(const Dim& condition, std::string message, std::vector<Dim> values = {}) {
    if (!loop::can_prove(condition))
      graph_.add(Op::of(ops::Check{condition, std::move(message), std::move(values)}), {});
  }

  GraphBuilder& graph_;
  const Model& model_;
  const ImportOptions& options_;
  Inputs inputs_;
  std::map<std::string, Shape> shapes_;
};

}  // namespace

Inputs add_inputs(GraphBuilder& graph, const Model& model, const ImportOptions& options) {
  return InputBinder(graph, model, options).bind();
}

DeclaredPort declare_port(const Graph& graph, const Operand& item, const std::string& name) {
  std::vector<DeclaredAxis> shape;
  if (!item.is_tensor) {
    return {name, item.number ? item.number->dtype() : graph.number_type(item.name), std::move(shape)};
  }
  const TensorMeta& meta = graph.tensor(item.name);
  for (const Size& size : meta.sizes) {
    shape.push_back({size.formula.empty() ? size.value : std::nullopt, lone_symbol(size.formula)});
  }
  if (meta.is_complex) shape.push_back({2});
  return {name, meta.dtype, std::move(shape)};
}

}  // namespace ferrule::aten
