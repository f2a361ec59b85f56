#include "importers/onnx/open_ranks.h"

#include <algorithm>

#include "graph/match.h"
#include "importers/common/regions.h"
#include "loop/simplify.h"
#include "ops/control_flow.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/library.h"

namespace ferrule::onnx {
namespace {

/// How many pairs of nodes are compared before two conditions are taken to differ.
constexpr int max_compared_nodes = 64;

/// Exporters write a condition out again for each If. False means only that no proof was found.
bool are_equal(Value a, Value b, int& budget) {
  if (a == b) return true;
  if (!same(a.type(), b.type())) return false;
  if (a.contents() && b.contents()) return same(*a.contents(), *b.contents());
  const Node* first = a.producer();
  const Node* second = b.producer();
  if (first == nullptr || second == nullptr || --budget < 0) return false;
  return first->op.form() != OpForm::Structural && first->outputs.size() == 1 && same(first->op, second->op) &&
         std::ranges::equal(first->inputs, second->inputs, [&](Value x, Value y) { return are_equal(x, y, budget); });
}

/// The same statement about the value that the condition only reshapes or negates.
Decision plainest(Decision decision) {
  while (true) {
    const auto elementwise = match<ops::Elementwise>(decision.condition);
    if (elementwise && elementwise->function == loop::Operation::Not) {
      decision.holds = !decision.holds;
    } else if (!match<ops::Reshape>(decision.condition) && !match<ops::Identity>(decision.condition)) {
      return decision;
    }
    decision.condition = decision.condition.producer()->inputs.front();
  }
}

/// Whether the condition holds, if the decisions say.
std::optional<bool> outcome_of(Value condition, const Decisions& decisions) {
  const Decision asked = plainest({condition, true});
  for (const Decision& decision : decisions) {
    const Decision known = plainest(decision);
    int budget = max_compared_nodes;
    if (are_equal(asked.condition, known.condition, budget)) return asked.holds == known.holds;
    if (!condition.contents() || !decision.condition.contents()) continue;
    const Dim& said = decision.condition.contents()->front();
    if (loop::same(condition.contents()->front(), said)) return decision.holds;
    if (loop::same(condition.contents()->front(), loop::simplify(!said))) return !decision.holds;
  }
  return std::nullopt;
}

/// Follows a handle into the branches that the decisions take, to the tensor that it was made from.
std::optional<size_t> decided_rank(Value handle, const Decisions& decisions) {
  while (const auto branch = match<ops::If>(handle)) {
    const std::optional<bool> holds = outcome_of(branch[0], decisions);
    if (!holds) return std::nullopt;
    const Values& outputs = branch.node->outputs;
    handle = branch.node->regions[*holds ? 0 : 1].results[std::ranges::find(outputs, handle) - outputs.begin()];
  }
  const auto call = match<ops::LibraryCall>(handle);
  if (!call || call->function != "library.value.detach" || call[0].dtype() == DType::Handle) return std::nullopt;
  return call[0].shape().size();
}

Value unwrap(const Item& item, const Shape& shape) {
  return ops::call_library(item.value.builder(), "library.value.unwrap", {item.value}, {}, {item.held->dtype, shape});
}

Items import_ranks(const Item& item, Value rank, std::span<const Shape> shapes, FunctionRef<Items(Value)> use) {
  const auto use_first = [&] { return use(unwrap(item, shapes.front())); };
  if (shapes.size() == 1) return use_first();
  return import_branch(ops::equal(rank, static_cast<double>(shapes.front().size())), use_first,
                       [&] { return import_ranks(item, rank, shapes.subspan(1), use); });
}

}  // namespace

Value decided_tensor(const Item& item, const Decisions& decisions) {
  const std::optional<size_t> rank = decided_rank(item.value, decisions);
  const auto shape = std::ranges::find(item.held->shapes, rank, &Shape::size);
  return shape == item.held->shapes.end() ? Value() : unwrap(item, *shape);
}

Items import_for_each_rank(const Item& item, const Decisions& decisions, RankImporter use) {
  // Branching on the If's own condition also settles the ranks of all other Ifs on that condition.
  if (const auto branch = match<ops::If>(item.value)) {
    const auto deciding = [&](bool holds) {
      Decisions more = decisions;
      more.push_back({branch[0], holds});
      return more;
    };
    const auto use_side = [&](bool holds) { return use(decided_tensor(item, deciding(holds)), deciding(holds)); };
    if (decided_rank(item.value, deciding(true)) && decided_rank(item.value, deciding(false))) {
      return import_branch(branch[0], [&] { return use_side(true); }, [&] { return use_side(false); });
    }
  }
  const Value rank = ops::call_library(item.value.builder(), "library.value.rank", {item.value}, {}, {DType::I64, {}});
  return import_ranks(item, rank, item.held->shapes, [&](Value tensor) { return use(tensor, decisions); });
}

}  // namespace ferrule::onnx
