#include "ops/control_flow.h"

#include <algorithm>

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

void require_scalar(Inference& inference, const TensorType& type, DType dtype, std::string_view what) {
  inference.require_dtype(type, dtype, what);
  inference.require_rank(type, 0, what);
}

void require_count(size_t count, size_t expected, std::string_view what) {
  if (count != expected) throw model_error("it needs {} {}, not {}", expected, what, count);
}

/// Sizes are compared when the node runs.
void require_alike(Inference& inference, const TensorType& type, const TensorType& expected, std::string_view what) {
  inference.require_dtype(type, expected.dtype, what);
  inference.require_rank(type, expected.rank(), what);
}

TensorType with_leading_axis(TensorType type, const Dim& size) {
  type.shape.insert(type.shape.begin(), size);
  return type;
}

/// A symbol for a size that is `a` or `b`.
Dim symbol_for_either(GraphBuilder& graph, const Dim& a, const Dim& b) {
  const int64_t least = std::clamp<int64_t>(std::min(a->bounds.min, b->bounds.min), 0, loop::max_size);
  const int64_t most = std::clamp<int64_t>(std::max(a->bounds.max, b->bounds.max), least, loop::max_size);
  return graph.new_symbol("size", {least, most}, std::max(loop::estimate(a), loop::estimate(b)));
}

bool is_true(Value condition) { return condition.constant() && condition.constant().at(0).integer() != 0; }

}  // namespace

void bind_result_symbols(Inference& inference, std::span<const TensorType> results, const std::vector<Dim>& symbols) {
  std::unordered_set<Dim, loop::ExprHash, loop::ExprSame> sizes;
  for (const TensorType& type : results) sizes.insert(type.shape.begin(), type.shape.end());
  if (!std::ranges::all_of(symbols, [&](const Dim& symbol) { return is_symbol(symbol) && sizes.contains(symbol); })) {
    throw model_error("it can bind only symbols that are whole sizes of its results");
  }
  inference.bound_symbols = symbols;
}

std::vector<TensorType> If::infer(Inference& inference, const TensorType& condition) const {
  require_scalar(inference, condition, DType::Bool, "the condition");
  require_count(inference.regions.size(), 2, "regions");
  for (const Region& region : inference.regions) {
    require_count(region.arguments.size(), 0, "arguments in a branch");
    require_count(region.results.size(), results.size(), "results from each branch");
    for (size_t i = 0; i < results.size(); ++i) {
      require_alike(inference, region.results[i].type(), results[i], "the result of a branch");
    }
  }
  bind_result_symbols(inference, results, symbols);
  return results;
}

std::vector<TensorType> Loop::infer(Inference& inference, std::span<const TensorType> inputs) const {
  if (!limit.defined() || inputs.empty()) throw model_error("it needs a limit and a condition");
  if (results.size() + 1 < inputs.size()) throw model_error("it needs a result for each carried value");
  require_count(inference.regions.size(), 1, "region");
  const Region& body = inference.regions.front();
  require_count(body.arguments.size(), inputs.size(), "arguments in its body");
  require_count(body.results.size(), results.size() + 1, "results from its body");
  require_scalar(inference, inputs.front(), DType::Bool, "the condition");
  require_scalar(inference, body.results.front().type(), DType::Bool, "the condition");
  require_scalar(inference, body.arguments.front().type(), DType::I64, "the trip number");
  for (size_t i = 1; i < inputs.size(); ++i) {
    for (const TensorType* type : {&body.arguments[i].type(), &body.results[i].type(), &results[i - 1]}) {
      require_alike(inference, *type, inputs[i], "a carried value");
    }
  }
  for (size_t i = inputs.size(); i < body.results.size(); ++i) {
    require_alike(inference, results[i - 1], with_leading_axis(body.results[i].type(), limit), "a stack");
  }
  bind_result_symbols(inference, results, symbols);
  return results;
}

std::vector<TensorType> Fail::infer(Inference& /*inference*/) const { return results; }

LocalSymbols::LocalSymbols(const Region& region) {
  for (const auto& node : region.nodes) {
    for (const Dim& symbol : node->bound_symbols) ids_.insert(symbol->id);
  }
}

LocalSymbols::LocalSymbols(const Region& body, std::span<const Value> carried) : LocalSymbols(body) {
  for (size_t i = 0; i < carried.size(); ++i) {
    for (int64_t axis = 0; axis < carried[i].rank(); ++axis) {
      const Dim& size = body.arguments.at(i + 1).dim(axis);
      if (is_symbol(size) && !loop::same(size, carried[i].dim(axis))) ids_.insert(size->id);
    }
  }
}

bool LocalSymbols::occur_in(const Dim& dim) const {
  return std::ranges::any_of(loop::variables_in(dim), [&](const Dim& symbol) { return ids_.contains(symbol->id); });
}

Values branch(Value condition, Region then_region, Region else_region) {
  GraphBuilder& graph = condition.builder();
  require_count(else_region.results.size(), then_region.results.size(), "results from each branch");
  If op;
  // Sizes that are equal in each branch stay equal.
  std::vector<std::pair<Dim, Dim>> sources;
  const auto merge = [&](const Dim& a, const Dim& b) {
    if (loop::same(a, b)) return a;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (loop::same(sources[i].first, a) && loop::same(sources[i].second, b)) return op.symbols[i];
    }
    sources.emplace_back(a, b);
    return op.symbols.emplace_back(symbol_for_either(graph, a, b));
  };
  for (size_t i = 0; i < then_region.results.size(); ++i) {
    TensorType& type = op.results.emplace_back(then_region.results[i].type());
    const Value other = else_region.results[i];
    for (int64_t axis = 0; axis < std::min(type.rank(), other.rank()); ++axis) {
      type.shape[axis] = merge(type.shape[axis], other.dim(axis));
    }
  }
  std::vector<Region> regions;
  regions.push_back(std::move(then_region));
  regions.push_back(std::move(else_region));
  return graph.add(Op::of(std::move(op)), {condition}, std::move(regions));
}

Region failing_region(GraphBuilder& graph, std::string message, const Region& other) {
  const LocalSymbols locals(other);
  Fail op{std::move(message)};
  for (const Value result : other.results) {
    for (Dim& size : op.results.emplace_back(result.type()).shape) {
      if (locals.occur_in(size)) size = loop::simplify(0);
    }
  }
  return graph.build_region([&] { return graph.add(Op::of(op), {}); });
}

Values repeat(const Dim& limit, Value condition, Values carried, Region body) {
  GraphBuilder& graph = condition.builder();
  const LocalSymbols locals(body, carried);
  Loop op{limit};
  const auto new_size = [&](const Dim& like) {
    const int64_t typical = std::clamp<int64_t>(loop::estimate(like), 1, 1 << 16);
    return op.symbols.emplace_back(graph.new_symbol("size", {0, loop::max_size}, typical));
  };
  const auto seen_from_outside = [&](TensorType type) {
    for (Dim& size : type.shape) {
      if (locals.occur_in(size)) size = new_size(size);
    }
    return type;
  };

  for (size_t i = 1; i <= carried.size(); ++i) op.results.push_back(seen_from_outside(body.arguments[i].type()));
  if (body.results.size() > carried.size() + 1) {
    const bool runs_to_limit = is_true(condition) && is_true(body.results.front());
    const Dim trips = runs_to_limit ? loop::max(limit, 0) : new_size(loop::min(limit, 64));
    for (size_t i = carried.size() + 1; i < body.results.size(); ++i) {
      op.results.push_back(with_leading_axis(seen_from_outside(body.results[i].type()), loop::simplify(trips)));
    }
  }
  carried.insert(carried.begin(), condition);
  std::vector<Region> regions;
  regions.push_back(std::move(body));
  return graph.add(Op::of(std::move(op)), std::move(carried), std::move(regions));
}

Values repeat(GraphBuilder& graph, const Dim& count, Values carried, LoopStep step) {
  if (count.is(1)) {
    Values results = step(loop::simplify(0), carried);
    for (size_t i = carried.size(); i < results.size(); ++i) results[i] = unsqueeze(results[i], {0});
    return results;
  }
  const Value always = scalar(graph, DType::Bool, 1);
  Region body = graph.build_region([&] {
    const Value trip = graph.add_input("", {DType::I64, {}});
    Values arguments;
    for (const Value value : carried) arguments.push_back(graph.add_input("", value.type()));
    Values results = step(read_sizes(trip, {0, loop::max_size}).front(), arguments);
    results.insert(results.begin(), always);
    return results;
  });
  return repeat(count, always, std::move(carried), std::move(body));
}

void add_control_flow_ops(OpTable& table) { add_ops<If, Loop, Fail>(table); }

}  // namespace ferrule::ops
