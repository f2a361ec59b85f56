#include "schedule/kernel/simple_sizes.h"

#include <algorithm>

#include "graph/op.h"
#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {
namespace {

using loop::Operation;

bool is_polynomial(const Dim& size) {
  const Operation operation = size.operation();
  return operation == Operation::Add || operation == Operation::Sub || operation == Operation::Mul ||
         operation == Operation::Neg;
}

}  // namespace

SimpleSizes::SimpleSizes(const Group& original) : group_(original) {
  for (const Node* node : original.nodes) {
    for (const Value input : node->inputs)
      std::ranges::for_each(input.shape(), [&](const Dim& size) { name_if_simple(size); });
    for (const Dim& size : node->output().shape()) name_if_simple(size);
  }
  std::unordered_map<const Node*, const Node*> copies;
  for (const Node*& node : group_.nodes) node = copies.emplace(node, copy(*node)).first->second;
  for (Stage& stage : group_.stages) {
    for (const Node*& node : stage.nodes) node = copies.at(node);
    if (stage.anchor != nullptr) stage.anchor = copies.at(stage.anchor);
  }
}

Dim SimpleSizes::original_of(const Dim& size) const {
  return loop::simplify(loop::transform(size, [&](const Dim& part) {
    const auto found = meanings_.find(part);
    return found == meanings_.end() ? part : found->second;
  }));
}

Dim SimpleSizes::new_variable(const Dim& meaning, loop::Interval bounds) {
  const Dim variable = loop::size_variable("size", bounds, loop::estimate(meaning));
  meanings_.emplace(variable, meaning);
  return variable;
}

/// For a size of the form `atom + constant`, the variable stands for the whole, so that no constant is left over.
void SimpleSizes::name_if_simple(const Dim& size) {
  const bool has_constant =
      (size.operation() == Operation::Add || size.operation() == Operation::Sub) && size.operand(1).integer();
  const Dim& atom = has_constant ? size.operand(0) : size;
  if (atom->operands.empty() || is_polynomial(atom) || replacements_.contains(atom)) return;
  const loop::Interval bounds{std::max<int64_t>(size->bounds.min, 0), std::min(size->bounds.max, loop::max_size)};
  replacements_.emplace(atom, new_variable(size, bounds) - loop::simplify(size - atom));
}

Dim SimpleSizes::replace(const Dim& size) {
  if (size->operands.empty() || size.dtype() != DType::I64) return size;
  if (!is_polynomial(size)) {
    if (!replacements_.contains(size)) replacements_.emplace(size, new_variable(size, size->bounds));
    return loop::simplify(replacements_.at(size));
  }
  Shape operands;
  for (const Dim& operand : size->operands) operands.push_back(replace(operand));
  return loop::simplify(loop::rebuild(size, std::move(operands)));
}

Value SimpleSizes::copy(Value original) {
  const auto [entry, is_new] = values_.try_emplace(original.id());
  ValueData& value = entry->second;
  if (is_new) {
    value = {.type = original.type(),
             .id = original.id(),
             .producer = original.producer(),
             .constant = original.constant(),
             .uses = original.uses()};
    for (Dim& size : value.type.shape) size = replace(size);
    originals_.emplace(original.id(), original);
  }
  return Value(&value);
}

const Node* SimpleSizes::copy(const Node& original) {
  Node& node = nodes_.emplace_back(Node{
      .op = transform_dims(original.op, [&](const Dim& size) { return replace(size); }), .origin = original.origin});
  for (const Value input : original.inputs) node.inputs.push_back(copy(input));
  node.outputs = {copy(original.output())};
  values_.at(node.output().id()).producer = &node;
  return &node;
}

}  // namespace ferrule
