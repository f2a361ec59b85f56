#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/control_flow.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/require.h"
#include "ops/sources.h"
#include "passes/evaluate_node.h"
#include "passes/half.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// How much larger than its inputs a folded result may be: enough for a widened bias, and not for widened weights.
constexpr int64_t max_growth_bytes = 16 << 10;
/// Laying weights out for a kernel, as a transposed convolution does, may add zeros up to this many times their size.
constexpr int64_t max_spread = 4;

bool is_known(Value value) { return static_cast<bool>(value.constant()); }

int64_t bytes_in(Value value) { return byte_size(value.dtype(), *fixed_sizes(value.shape())); }

/// Whether a node should become a constant once its inputs have.
bool is_foldable(const Node& node) {
  if (node.op.form() != OpForm::Formula && node.op.form() != OpForm::Procedure) return false;
  if (node.outputs.size() != 1 || node.output().dtype() == DType::Handle) return false;
  bool has_symbols = false;
  for_each_dim(node, [&](const Dim& dim) { has_symbols |= !dim.constant(); });
  if (has_symbols) return false;

  const int64_t spread = node.op.as<Pad>() || node.op.as<Gather>() ? max_spread : 1;
  int64_t room = max_growth_bytes;
  for (const Value input : node.inputs) room += spread * bytes_in(input);
  return bytes_in(node.output()) <= room;
}

/// Such a cast is not folded alone, so that weights stay narrow, but arithmetic on its result is.
bool widens_half(const Node& node) {
  return node.op.as<Cast>() != nullptr && is_half(node.inputs[0]) && !is_foldable(node);
}

/// The nodes that are too heavy to fold one by one and those that follow from them, as a program with no inputs.
class Batch {
 public:
  explicit Batch(const Program& program) : graph_(program), copies_(program.value_count()), uses_(copies_.size()) {}

  /// Takes the node if its inputs are known or in the batch.
  void offer(const Node& node) {
    const bool is_arithmetic = node.op.as<Elementwise>() != nullptr || node.op.as<Reduce>() != nullptr;
    const auto is_at_hand = [&](Value input) {
      if (input.dtype() == DType::String) return false;
      return is_known(input) || (has(input) && (is_arithmetic || !widens_half(*input.producer())));
    };
    if (!std::ranges::all_of(node.inputs, is_at_hand)) return;
    const bool is_member = is_foldable(node);
    if (!is_member && !widens_half(node)) return;
    graph_.set_origin(node.origin);
    Values inputs;
    for (const Value input : node.inputs) {
      inputs.push_back(has(input) ? copies_[input.id()] : constant(graph_, input.constant()));
      if (is_member) ++uses_[input.id()];
    }
    copies_[node.output().id()] = graph_.add(node.op, inputs).front();
    if (is_member) members_.push_back(node.output());
  }

  bool is_empty() const { return members_.empty(); }

  /// The values that are read from outside the batch, by id.
  std::vector<Tensor> evaluate(const Evaluator& evaluator) {
    std::erase_if(members_, [&](Value member) { return uses_[member.id()] == member.uses(); });
    Values outputs;
    std::vector<std::string> names;
    for (const Value member : members_) {
      outputs.push_back(copies_[member.id()]);
      names.push_back(std::to_string(member.id()));
    }
    const std::vector<Tensor> results = evaluator(graph_.finish(outputs, names, GraphBuilder::DeadNodes::Drop));
    std::vector<Tensor> by_id(copies_.size());
    for (size_t i = 0; i < members_.size(); ++i) by_id[members_[i].id()] = results.at(i);
    return by_id;
  }

 private:
  bool has(Value value) const { return static_cast<bool>(copies_[value.id()]); }

  GraphBuilder graph_;
  Values members_;
  Values copies_;
  std::vector<int> uses_;  ///< Within the batch.
};

Program fold_in_one_batch(const Program& program, const Evaluator& evaluator) {
  Batch batch(program);
  // A procedure can fail, and would take the whole batch with it.
  for_each_node(program.body(), [&](const Node& node) {
    if (node.op.form() == OpForm::Formula) batch.offer(node);
  });
  if (batch.is_empty()) return program;

  const std::vector<Tensor> results = batch.evaluate(evaluator);
  return translate(program, [&](GraphBuilder& graph, const Node& node, const Values&) -> Values {
    if (node.outputs.size() != 1 || !results[node.output().id()]) return {};
    return {constant(graph, results[node.output().id()])};
  });
}

/// The node's result, if it is known already or quick to work out.
Tensor quick_result(const Node& node) {
  if (node.output().constant()) return node.output().constant();
  if (!std::ranges::all_of(node.inputs, is_known) || !is_foldable(node)) return {};
  try {
    return evaluate_node(node);
  } catch (const Error& error) {
    // A bad index may be in a branch that is never taken. It is left to fail at run time.
    if (error.kind() != ErrorKind::Input && error.kind() != ErrorKind::Model) throw;
    return {};
  }
}

Value fold_quickly(Value y) {
  const Tensor result = made_by<Constant>(y) ? Tensor() : quick_result(*y.producer());
  if (!result) return {};
  keep_requirements(*y.producer());
  return constant(y.builder(), result);
}

/// The branch that a constant condition takes, unless the node is still needed to bind or check a size.
const Region* branch_taken(const Node& node) {
  const auto* choice = node.op.as<If>();
  if (choice == nullptr || !node.inputs[0].constant() || !choice->symbols.empty() || !node.requirements.empty())
    return nullptr;
  const Region& taken = node.regions[node.inputs[0].constant().at(0).bits() != 0 ? 0 : 1];
  const auto are_alike = [](Value a, Value b) { return same(a.shape(), b.shape()); };
  return std::ranges::equal(taken.results, node.outputs, are_alike) ? &taken : nullptr;
}

}  // namespace

Program fold_constants(const Program& program, const Evaluator& evaluator) {
  Program folded = rewrite(program, first_of({fold_quickly}));
  if (evaluator) folded = fold_in_one_batch(folded, evaluator);
  const bool has_known_branch = has_node(folded.body(), [](const Node& node) { return branch_taken(node) != nullptr; });
  return has_known_branch ? fold_constants(inline_regions(folded, branch_taken), evaluator) : folded;
}

}  // namespace ferrule::passes
