#include "graph/compare.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {
namespace {

/// Pairs each part of one program with a part of the other, from the results back.
class Matcher {
 public:
  /// Set when a match fails.
  std::string difference;

  bool match(const Region& a, const Region& b) {
    if (a.arguments.size() != b.arguments.size())
      return fail("the numbers of inputs differ: {} and {}", a.arguments.size(), b.arguments.size());
    if (a.results.size() != b.results.size())
      return fail("the numbers of results differ: {} and {}", a.results.size(), b.results.size());
    for (size_t i = 0; i < a.arguments.size(); ++i) {
      arguments_.emplace_back(a.arguments[i], b.arguments[i]);
      const Shape& shape_a = a.arguments[i].shape();
      const Shape& shape_b = b.arguments[i].shape();
      for (size_t axis = 0; axis < std::min(shape_a.size(), shape_b.size()); ++axis)
        pair_symbols(shape_a[axis], shape_b[axis]);
    }
    if (!match(a.results, b.results)) return false;
    if (a.nodes.size() != b.nodes.size())
      return fail("the numbers of nodes differ: {} and {}", a.nodes.size(), b.nodes.size());
    return std::ranges::all_of(std::views::reverse(a.nodes),
                               [&](const auto& node) { return partners_.contains(node.get()) || match_any(*node, b); });
  }

  /// Sizes are compared last, when all the symbols have been paired.
  bool match_sizes() {
    for (const auto& [a, b] : arguments_) {
      if (!same(a.type(), renamed(b.type())))
        return fail("an input is {} and {}", to_string(a.type()), to_string(b.type()));
    }
    return std::ranges::all_of(nodes_, [&](const auto& pair) { return match_fields(*pair.first, *pair.second, true); });
  }

 private:
  bool match(const Values& a, const Values& b) {
    return std::ranges::equal(a, b, [&](Value x, Value y) { return match(x, y); });
  }

  bool match(Value a, Value b) {
    if (a.producer() == nullptr || b.producer() == nullptr) {
      return std::ranges::count(arguments_, std::pair(a, b)) > 0 ||
             fail("{} stands against {}", describe(a), describe(b));
    }
    const auto position = [](Value x) {
      return std::ranges::find(x.producer()->outputs, x) - x.producer()->outputs.begin();
    };
    if (!match(*a.producer(), *b.producer())) return false;
    return position(a) == position(b) || fail("different results of {} are used", a.producer()->op.name());
  }

  bool match(const Node& a, const Node& b) {
    const std::string_view name = a.op.name();
    const auto known = partners_.find(&a);
    if (known != partners_.end() && known->second == &b) return true;
    if (name != b.op.name()) return fail("{} stands against {}", name, b.op.name());
    if (known != partners_.end() || !taken_.insert(&b).second)
      return fail("only one program shares a result of {}", name);
    const auto counts = [](const Node& x) {
      return std::tuple(x.inputs.size(), x.outputs.size(), x.regions.size(), x.bound_symbols.size());
    };
    if (counts(a) != counts(b)) return fail("the nodes of {} differ in their numbers of inputs or results", name);
    partners_.emplace(&a, &b);
    nodes_.emplace_back(&a, &b);
    for (size_t i = 0; i < a.bound_symbols.size(); ++i) pair_symbols(a.bound_symbols[i], b.bound_symbols[i]);
    return match_fields(a, b, false) && match(a.inputs, b.inputs) &&
           std::ranges::equal(a.regions, b.regions, [&](const Region& x, const Region& y) { return match(x, y); });
  }

  /// For a node that no result depends on.
  bool match_any(const Node& node, const Region& region) {
    for (const auto& candidate : std::views::reverse(region.nodes)) {
      if (taken_.contains(candidate.get())) continue;
      if (Matcher attempt = *this; attempt.match(node, *candidate)) {
        *this = std::move(attempt);
        return true;
      }
    }
    return fail("a node of {} has no counterpart", node.op.name());
  }

  /// Until all the symbols are paired, a field that has some is given the benefit of the doubt.
  bool match_fields(const Node& a, const Node& b, bool symbols_are_paired) {
    const std::vector<NamedAttribute> fields_a = a.op.attributes();
    const std::vector<NamedAttribute> fields_b = b.op.attributes();
    for (size_t i = 0; i < fields_a.size(); ++i) {
      has_met_symbols_ = false;
      const Attribute field_b =
          std::visit([&](const auto& field) { return Attribute(renamed(field)); }, fields_b[i].value);
      if (has_met_symbols_ == symbols_are_paired && !same(fields_a[i].value, field_b)) {
        return fail("the field {} of {} differs", fields_a[i].name, a.op.name());
      }
    }
    return true;
  }

  void pair_symbols(const Dim& a, const Dim& b) {
    const auto is_paired = [&](const auto& pair) { return loop::same(pair.first, b) || loop::same(pair.second, a); };
    if (!is_symbol(a) || !is_symbol(b) || std::ranges::any_of(symbols_, is_paired)) return;
    if (a->bounds.min == b->bounds.min && a->bounds.max == b->bounds.max) symbols_.emplace_back(b, a);
  }

  /// A part of the second program, in the symbols of the first.
  Dim renamed(const Dim& dim) {
    has_met_symbols_ |= !loop::variables_in(dim).empty();
    return loop::simplify(loop::substitute(dim, symbols_));
  }
  TensorType renamed(const TensorType& type) { return {type.dtype, renamed(type.shape)}; }

  template <typename Item>
  std::vector<Item> renamed(const std::vector<Item>& items) {
    std::vector<Item> result = items;
    for (Item& item : result) item = renamed(item);
    return result;
  }

  template <typename Other>
  static Other renamed(const Other& field) {
    return field;
  }

  static std::string describe(Value value) {
    return value.producer() != nullptr ? std::string(value.producer()->op.name())
                                       : fmt::format("the input \"{}\"", value.name());
  }

  template <typename... Args>
  bool fail(fmt::format_string<Args...> format, Args&&... args) {
    difference = fmt::format(format, std::forward<Args>(args)...);
    return false;
  }

  std::vector<std::pair<Value, Value>> arguments_;
  std::vector<std::pair<const Node*, const Node*>> nodes_;  ///< In the order they were paired.
  std::unordered_map<const Node*, const Node*> partners_;
  std::unordered_set<const Node*> taken_;
  loop::Substitution symbols_;
  bool has_met_symbols_ = false;
};

}  // namespace

std::optional<std::string> structural_difference(const Program& a, const Program& b) {
  Matcher matcher;
  if (matcher.match(a.body(), b.body()) && matcher.match_sizes()) return std::nullopt;
  return matcher.difference;
}

}  // namespace ferrule
