#pragma once

#include <vector>

#include "graph/builder.h"

/// For rewrite rules that look at how a value was made:
///
///     Value merge_reshapes(Value y) {
///       const auto outer = match<Reshape>(y);
///       const auto inner = match<Reshape>(outer[0]);
///       return inner ? reshape(inner[0], y.shape()) : Value();
///     }
namespace ferrule {

/// The node that made a value, seen as a `Definition`. False if it is something else.
template <typename Definition>
struct Match {
  const Definition* op = nullptr;
  const Node* node = nullptr;

  explicit operator bool() const { return op != nullptr; }
  const Definition* operator->() const { return op; }
  /// An input. It is absent if the node has too few or the match failed, so matches chain with one test at the end.
  Value operator[](size_t i) const { return op != nullptr && i < node->inputs.size() ? node->inputs[i] : Value(); }
  /// Whether the node would not be missed at run time: it checks no sizes there.
  bool is_unconditional() const { return op != nullptr && node->requirements.empty(); }
};

template <typename Definition>
Match<Definition> match(Value value) {
  return value ? Match<Definition>{made_by<Definition>(value), value.producer()} : Match<Definition>{};
}

template <typename... Definitions>
bool is_any(const Node& node) {
  return (... || (node.op.as<Definitions>() != nullptr));
}

/// Whether a rule that reads `value` may build its producer anew, and not have it run twice or moved into a loop.
inline bool can_absorb(Value value) { return value.uses() == 1 && value.builder().is_local(value); }

/// Sees the only result of a node, and returns an equal value, or an absent one to keep the node.
using ValueRule = Value (*)(Value result);

/// Tries the rules in order.
inline GraphBuilder::Rule first_of(std::vector<ValueRule> rules) {
  return [rules = std::move(rules)](const Node& node) -> Values {
    if (node.outputs.size() != 1) return {};
    for (const ValueRule rule : rules) {
      if (const Value replacement = rule(node.output())) return {replacement};
    }
    return {};
  };
}

}  // namespace ferrule
