#include "schedule/kernel/kernel_memo.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "ops/products.h"
#include "ops/weight_stack.h"

namespace ferrule {
namespace {

/// The other generators choose by the weights' elements, as Winograd's range check and integer products do.
constexpr auto kinds_that_ignore_weights =
    std::to_array<std::string_view>({"attention", "chain", "concat", "elementwise", "matmul", "reduction", "rows"});
/// Groups that only hash alike are not all compared with each other.
constexpr size_t most_twins_tried = 8;

bool is_literal(Value x) { return x.constant() && x.constant().size() == 1; }

size_t hash_of(const Group& group) {
  size_t hash = 0;
  const auto mix = [&](size_t more) { hash = (hash ^ more) * 0x9e3779b97f4a7c15 + (hash >> 32); };
  for (const Node* node : group.nodes) {
    mix(std::hash<std::string_view>()(node->op.name()));
    for (const Value input : node->inputs) {
      for (const Dim& size : input.shape()) mix(size->hash);
      if (is_literal(input) && is_float(input.dtype())) mix(input.constant().at(0).bits());
    }
  }
  return hash;
}

/// Whether two groups take the same share in writing a concatenation, if any.
bool store_alike(const Group& a, const Group& b) {
  if (a.parts_in_place != b.parts_in_place) return false;
  if (!a.part || !b.part) return !a.part && !b.part;
  return a.part->axis == b.part->axis && a.part->start == b.part->start &&
         same(a.part->whole.shape(), b.part->whole.shape());
}

/// Pairs the values of one group with those of another, if the two do the same to tensors of the same types.
class Twins {
 public:
  bool pair(const Group& a, const Group& b) {
    if (!store_alike(a, b)) return false;
    const auto are_paired = [&](const Node* x, const Node* y) {
      return x == nullptr || y == nullptr ? x == y : twin_of(x->output()) == y->output();
    };
    const auto pair_nodes = [&](const Node* x, const Node* y) {
      return same(x->op, y->op) &&
             std::ranges::equal(x->inputs, y->inputs, [&](Value p, Value q) { return pair(p, q); }) &&
             pair(x->output(), y->output());
    };
    const auto are_alike = [&](const Stage& x, const Stage& y) {
      return x.kind == y.kind && are_paired(x.anchor, y.anchor) && std::ranges::equal(x.nodes, y.nodes, are_paired);
    };
    return std::ranges::equal(a.nodes, b.nodes, pair_nodes) && std::ranges::equal(a.stages, b.stages, are_alike);
  }

  Value twin_of(Value x) const { return twins_.at(x.id()); }

 private:
  /// Compares all that a generator can learn of a value.
  bool pair(Value x, Value y) {
    if (const auto known = twins_.find(x.id()); known != twins_.end()) return known->second == y;
    if (std::ranges::count(std::views::values(twins_), y) > 0) return false;
    twins_.emplace(x.id(), y);
    const auto traits = [](Value v) {
      return std::tuple(static_cast<bool>(v.constant()), ops::WeightStack::behind(v).has_value(),
                        ops::source_type_of(v), v.uses() == 1);
    };
    return same(x.type(), y.type()) && traits(x) == traits(y) && (!is_literal(x) || x.constant() == y.constant());
  }

  std::unordered_map<int, Value> twins_;
};

/// The one constant of the group that has these elements, if there is just one.
Value constant_that_holds(const Tensor& source, const Group& group) {
  Value found;
  for (const Node* node : group.nodes) {
    for (const Value input : node->inputs) {
      if (!input.constant() || input.constant().data() != source.data() || input == found) continue;
      if (found || input.constant().shape() != source.shape() || input.dtype() != source.dtype()) return {};
      found = input;
    }
  }
  return found;
}

}  // namespace

std::optional<Kernel> KernelMemo::find(const Group& group) const {
  const auto entries = by_hash_.find(hash_of(group));
  if (entries == by_hash_.end()) return std::nullopt;
  for (const Entry& entry : entries->second | std::views::reverse | std::views::take(most_twins_tried)) {
    Twins twins;
    if (!twins.pair(entry.group, group)) continue;
    Kernel kernel = entry.kernel;
    for (Value& input : kernel.inputs) input = twins.twin_of(input);
    for (size_t i = 0; i < kernel.weights.size(); ++i) {
      kernel.weights[i].source = twins.twin_of(entry.weight_sources[i]).constant();
    }
    kernel.step.origin = origin_of(group);
    return kernel;
  }
  return std::nullopt;
}

void KernelMemo::add(const Group& group, const Kernel& kernel) {
  if (std::ranges::count(kinds_that_ignore_weights, kernel.step.kind) == 0) return;
  const auto is_read_by_group = [&](Value x) {
    return std::ranges::any_of(group.nodes, [&](const Node* node) { return std::ranges::count(node->inputs, x) > 0; });
  };
  if (!std::ranges::all_of(kernel.inputs, is_read_by_group)) return;
  Values sources;
  for (const Weight& weight : kernel.weights) {
    if (!sources.emplace_back(constant_that_holds(weight.source, group))) return;
  }
  by_hash_[hash_of(group)].push_back({group, kernel, std::move(sources)});
}

}  // namespace ferrule
