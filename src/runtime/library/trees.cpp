// Only .frl files of version 0.1 call this. Newer ones have generated code for their trees.

#include <algorithm>
#include <cmath>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

enum class Test : uint8_t { LessEqual, Less, GreaterEqual, Greater, Equal, NotEqual, Member };

/// A row of the table of nodes. A negative child c is the leaf -1 - c.
struct Decision {
  int64_t feature;
  int64_t test;
  int64_t first_value;  ///< The threshold, or the members, are among the values.
  int64_t value_count;
  int64_t is_true_for_nan;
  int64_t true_child;
  int64_t false_child;
};

bool holds(const Decision& node, double x, std::span<const double> values) {
  if (std::isnan(x) && node.is_true_for_nan != 0) return true;
  const auto test = static_cast<Test>(node.test);
  if (test == Test::Member) return std::ranges::find(values, x) != values.end();
  if (values.empty()) throw model_error("a decision has no threshold");
  switch (test) {
    case Test::LessEqual: return x <= values[0];
    case Test::Less: return x < values[0];
    case Test::GreaterEqual: return x >= values[0];
    case Test::Greater: return x > values[0];
    case Test::Equal: return x == values[0];
    case Test::NotEqual: return x != values[0];
    default: throw model_error("a decision has the unknown mode {}", node.test);
  }
}

int64_t find_leaf(std::span<const Decision> nodes, std::span<const double> values, int64_t at,
                  std::span<const double> features) {
  for (size_t depth = 0; at >= 0; ++depth) {
    if (at >= std::ssize(nodes) || depth == nodes.size()) throw model_error("a path through a tree reaches no leaf");
    const Decision& node = nodes[at];
    if (node.feature < 0 || node.feature >= std::ssize(features)) {
      throw input_error("a tree reads feature {}, and there are {}", node.feature, features.size());
    }
    if (node.first_value < 0 || node.value_count < 0 || node.value_count > std::ssize(values) - node.first_value) {
      throw model_error("a decision's values are missing");
    }
    const bool is_true = holds(node, features[node.feature], values.subspan(node.first_value, node.value_count));
    at = is_true ? node.true_child : node.false_child;
  }
  return -1 - at;
}

/// The leaf that each row of float64 features reaches in each tree.
Tensor find_leaves(const Tensor& features, const Tensor& roots, const Tensor& table, const Tensor& values) {
  const int64_t rows = expect(features, DType::F64, 2).shape()[0];
  const int64_t width = features.shape()[1];
  const std::span nodes(reinterpret_cast<const Decision*>(integers_of(table).data()), table.bytes() / sizeof(Decision));
  claim_memory(byte_size(DType::I64, std::array{rows, roots.size()}));
  Progress progress;
  Tensor leaves = Tensor::allocate(DType::I64, {rows, roots.size()});
  auto* next = leaves.mutable_data<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t root : integers_of(roots)) {
      progress.add();
      *next++ = find_leaf(nodes, doubles_of(values), root, doubles_of(features).subspan(row * width, width));
    }
  }
  return leaves;
}

}  // namespace

void add_tree_function(ffi::Registry& registry) { registry.add("library.find_leaves", find_leaves); }

}  // namespace ferrule::runtime
