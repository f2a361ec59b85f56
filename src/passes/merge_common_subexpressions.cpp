#include <string_view>
#include <unordered_set>

#include "graph/rewrite.h"
#include "ops/sources.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// Larger constants are weights: reading them all would take longer than the rest of the pipeline.
constexpr size_t max_compared_bytes = 256;

/// Everything that `same` compares, or enough of it that unequal nodes seldom collide.
class Hasher {
 public:
  size_t operator()(const Node* node) const {
    size_t hash = of(node->op.name());
    for (const Value input : node->inputs) hash = mix(hash, input.id());
    for (const NamedAttribute& attribute : node->op.attributes()) {
      hash = mix(hash, std::visit([](const auto& value) { return of(value); }, attribute.value));
    }
    return hash;
  }

 private:
  static size_t mix(size_t hash, size_t more) { return (hash ^ more) * 0x9e3779b97f4a7c15 + (hash >> 32); }

  template <typename T>
  static size_t of(const T& value) {
    return std::hash<T>()(value);
  }
  template <typename T>
  static size_t of(const std::vector<T>& items) {
    size_t hash = items.size();
    for (const T& item : items) hash = mix(hash, of(item));
    return hash;
  }
  static size_t of(const Dim& dim) { return dim.defined() ? dim->hash : 0; }
  static size_t of(const TensorType& type) { return of(type.shape); }
  static size_t of(const Tensor& tensor) {
    if (tensor.bytes() > max_compared_bytes) return of(tensor.data());
    return of(std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()));
  }
};

struct SameWork {
  bool operator()(const Node* a, const Node* b) const { return a->inputs == b->inputs && same(a->op, b->op); }
};

/// Control flow and calls, random ones among them, are structural.
bool depends_on_inputs_alone(const Node& node) {
  if (node.op.form() == OpForm::Structural) return node.op.as<ops::Constant>() != nullptr;
  return node.bound_symbols.empty() && !node.outputs.empty();
}

}  // namespace

Program merge_common_subexpressions(const Program& program) {
  std::unordered_set<const Node*, Hasher, SameWork> seen;
  return rewrite(program, [&](const Node& node) -> Values {
    if (!depends_on_inputs_alone(node)) return {};
    const auto [earlier, is_new] = seen.insert(&node);
    if (is_new) return {};
    if (node.output().builder().is_in_scope((*earlier)->output())) return (*earlier)->outputs;
    seen.erase(earlier);
    seen.insert(&node);
    return {};
  });
}

}  // namespace ferrule::passes
