#pragma once

#include <utility>

#include "graph/builder.h"
#include "graph/op.h"
#include "graph/op_table.h"

/// Puts an operator's definition behind the Op interface. Only the source file of a definition needs this.
namespace ferrule {
namespace detail {

inline constexpr size_t max_listed_inputs = 8;

/// Calls `function` with the items one by one or, if it takes them so, as a span.
template <typename Result, size_t... i, typename Function, typename Item>
Result spread(const Function& function, std::span<const Item> items, std::index_sequence<i...> = {}) {
  constexpr size_t count = sizeof...(i);
  if constexpr (requires { function(items); }) {
    return function(items);
  } else {
    if constexpr (requires { function(items[i]...); }) {
      if (items.size() == count) return function(items[i]...);
    }
    if constexpr (count < max_listed_inputs) {
      return spread<Result>(function, items, std::make_index_sequence<count + 1>());
    } else {
      throw model_error("it does not take {} inputs", items.size());
    }
  }
}

/// Lets a definition return one result where it has only one.
template <typename T>
struct OneOrMany {
  std::vector<T> items;
  OneOrMany(T one) : items{std::move(one)} {}
  OneOrMany(std::vector<T> many) : items(std::move(many)) {}
};

}  // namespace detail

template <typename Definition>
struct Op::Model final : Op::Interface {
  static constexpr OpForm kind = requires { &Definition::lower; }       ? OpForm::Formula
                                 : requires { &Definition::emit; }      ? OpForm::Procedure
                                 : requires { &Definition::decompose; } ? OpForm::Composite
                                                                        : OpForm::Structural;
  Definition op;

  explicit Model(Definition definition) : op(std::move(definition)) {}

  const std::type_info& type() const override { return typeid(Definition); }
  const void* definition() const override { return &op; }
  OpForm form() const override { return kind; }

  std::string_view name() const override {
    if constexpr (requires { op.name(); }) {
      return op.name();
    } else {
      return op.name;
    }
  }

  std::vector<NamedAttribute> attributes() const override {
    return std::apply([&](auto... fields) { return std::vector<NamedAttribute>{{fields.name, op.*fields.member}...}; },
                      Definition::fields);
  }

  std::vector<NamedAttribute> default_attributes() const override { return Model(Definition{}).attributes(); }

  Op with(std::span<const Attribute> attributes) const override {
    Definition changed = op;
    [[maybe_unused]] auto next = attributes.begin();
    [[maybe_unused]] const auto set = [&]<typename T>(T& member) { member = std::get<T>(*next++); };
    std::apply([&](auto... fields) { (set(changed.*fields.member), ...); }, Definition::fields);
    return Op::of(std::move(changed));
  }

  std::vector<TensorType> infer(Inference& inference) const override {
    if constexpr (kind == OpForm::Composite) {
      return Interface::infer(inference);
    } else {
      std::vector<TensorType> types;
      for (const Value input : inference.inputs) types.push_back(input.type());
      const auto rule = [&](const auto&... x) -> decltype(op.infer(inference, x...)) {
        return op.infer(inference, x...);
      };
      return detail::spread<detail::OneOrMany<TensorType>>(rule, std::span<const TensorType>(types)).items;
    }
  }

  Formula lower(const Index& at, std::span<const Operand> inputs) const override {
    if constexpr (kind == OpForm::Formula) {
      const auto rule = [&](const auto&... x) -> decltype(op.lower(at, x...)) { return op.lower(at, x...); };
      return detail::spread<Formula>(rule, inputs);
    } else {
      return Interface::lower(at, inputs);
    }
  }

  void emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> inputs) const override {
    if constexpr (kind == OpForm::Procedure) {
      const auto rule = [&](const auto&... x) -> decltype(op.emit(writer, result, x...)) {
        op.emit(writer, result, x...);
      };
      detail::spread<void>(rule, inputs);
    } else {
      Interface::emit(writer, result, inputs);
    }
  }

  Values decompose(std::span<const Value> inputs) const override {
    if constexpr (kind == OpForm::Composite) {
      const auto rule = [&](const auto&... x) -> decltype(op.decompose(x...)) { return op.decompose(x...); };
      return detail::spread<detail::OneOrMany<Value>>(rule, inputs).items;
    } else {
      return Interface::decompose(inputs);
    }
  }
};

template <typename Definition>
Op Op::of(Definition definition) {
  return Op(std::make_shared<const Model<Definition>>(std::move(definition)));
}

/// Adds a node with one result to the program that its inputs belong to.
template <typename Definition>
Value add_node(Definition definition, Values inputs) {
  if (inputs.empty()) throw model_error("it needs at least one input");
  GraphBuilder& graph = inputs.front().builder();
  return graph.add(Op::of(std::move(definition)), std::move(inputs)).front();
}

template <typename... Definitions>
void add_ops(OpTable& table) {
  (table.add(Op::of(Definitions{})), ...);
}

}  // namespace ferrule
