#include "graph/program.h"

#include <algorithm>
#include <unordered_set>

#include "loop/traverse.h"

namespace ferrule {
namespace {

class Liveness {
 public:
  explicit Liveness(int value_count) : live_values_(value_count) {}

  void sweep(Region& region) {
    for (const Value result : region.results) {
      live_values_[result.id()] = true;
      for (const Dim& dim : result.shape()) keep_symbols_of(dim);
    }
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      if (is_live(**node)) {
        keep_operands_of(**node);
      } else {
        node->reset();
      }
    }
    std::erase(region.nodes, nullptr);
  }

 private:
  bool is_live(const Node& node) const {
    if (node.outputs.empty() && node.bound_symbols.empty() && node.regions.empty()) return true;
    return std::ranges::any_of(node.outputs, [&](Value output) { return live_values_[output.id()]; }) ||
           std::ranges::any_of(node.bound_symbols, [&](const Dim& symbol) { return live_dims_.contains(symbol); });
  }

  void keep_operands_of(Node& node) {
    for (Region& inner : node.regions) sweep(inner);
    for (const Value input : node.inputs) live_values_[input.id()] = true;
    for_each_dim(node, [&](const Dim& dim) { keep_symbols_of(dim); });
  }

  void keep_symbols_of(const Dim& dim) {
    if (dim.constant() || !live_dims_.insert(dim).second) return;
    for (const Dim& symbol : loop::variables_in(dim)) live_dims_.insert(symbol);
  }

  std::vector<bool> live_values_;
  std::unordered_set<Dim, loop::ExprHash, loop::ExprSame> live_dims_;
};

}  // namespace

void erase_dead_nodes(Region& body, int value_count) { Liveness(value_count).sweep(body); }

}  // namespace ferrule
