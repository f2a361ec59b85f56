#include "ops/projections.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/rewrite.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/sources.h"
#include "os/pages.h"

namespace ferrule::ops {
namespace {

struct Projection {
  const Node* matmul;
  const Node* reshape;
};

/// Projections of one input by one operator, with one depth, in the order that they run.
using Family = std::vector<Projection>;

struct Merger {
  Contraction contraction;
  Family family;
  Value wide;
  int64_t taken = 0;  ///< The features that have been sliced off.
};

/// Whether the node multiplies by a constant matrix of its own, and has one reader.
bool is_projection(const Node& node, const Contraction& contraction) {
  if (node.output().uses() != 1 || !Subscripts::parse(contraction.equation).feature_axis()) return false;
  const Value weights = node.inputs[1];
  const bool has_varying_bias = node.inputs.size() == 3 && !node.inputs[2].constant();
  return weights.constant() && weights.rank() == 2 && weights.uses() == 1 && !has_varying_bias;
}

/// Whether the node is a reshape that its readers can make part of their indices, with a slice before it.
bool splits_into_heads(const Node& node) {
  return node.op.as<Reshape>() != nullptr && split_axes(node.inputs[0].shape(), node.output().shape());
}

/// Only a projection that is next split into heads has no epilogue to lose, and needs no copy of its slice.
void find_families(const Region& region, const AsContraction& as_contraction, std::vector<Merger>& found) {
  std::map<const Node*, const Node*> reshape_after;
  for (const auto& node : region.nodes) {
    if (splits_into_heads(*node)) reshape_after[node->inputs[0].producer()] = node.get();
    for (const Region& inner : node->regions) find_families(inner, as_contraction, found);
  }
  std::map<std::pair<int, int64_t>, std::vector<Merger>> by_input_and_depth;
  for (const auto& node : region.nodes) {
    const auto contraction = reshape_after.contains(node.get()) ? as_contraction(*node) : std::nullopt;
    if (!contraction || !is_projection(*node, *contraction)) continue;
    // Where the input's depth is a symbol, only a run finds out that two weights disagree on it.
    const int64_t depth =
        node->inputs[1].constant().shape()[1 - *Subscripts::parse(contraction->equation).feature_axis()];
    std::vector<Merger>& mergers = by_input_and_depth[{node->inputs[0].id(), depth}];
    const auto is_alike = [&](const Merger& one) { return same(one.contraction.with_bias, contraction->with_bias); };
    const auto alike = std::ranges::find_if(mergers, is_alike);
    Merger& merger = alike != mergers.end() ? *alike : mergers.emplace_back(Merger{*contraction});
    merger.family.push_back({node.get(), reshape_after.at(node.get())});
  }
  for (const auto& [shared, mergers] : by_input_and_depth) {
    std::ranges::copy_if(mergers, std::back_inserter(found), [](const Merger& one) { return one.family.size() > 1; });
  }
}

Tensor joined(const std::vector<Tensor>& parts, size_t axis) {
  std::vector<int64_t> shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
  Tensor whole = Tensor::allocate(parts.front().dtype(), shape);
  const int64_t rows = axis == 0 ? 1 : shape[0];
  std::byte* to = whole.mutable_data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : parts)
      to = std::copy_n(part.data() + row * (part.bytes() / rows), part.bytes() / rows, to);
  }
  return whole;
}

/// One matmul whose result has those of the family side by side.
Value merge(GraphBuilder& graph, const Contraction& contraction, const Family& family, Value input) {
  const size_t axis = *Subscripts::parse(contraction.equation).feature_axis();
  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  Origin origin;
  for (const auto& [node, reshape] : family) {
    origin.insert(origin.end(), node->origin.begin(), node->origin.end());
    const Tensor& own = weights.emplace_back(node->inputs[1].constant());
    const bool has_bias = node->inputs.size() == 3;
    biases.push_back(has_bias ? node->inputs[2].constant()
                              : Tensor::filled({own.shape()[axis]}, Scalar::from_bits(own.dtype(), 0)));
  }
  graph.set_origin(std::move(origin));  // `absorb_origin` keeps too few for a decoder's keys and values.
  const Values inputs = {input, constant(graph, joined(weights, axis)), constant(graph, joined(biases, 0))};
  for (const Tensor& own : weights) release_pages(own);
  return graph.add(contraction.with_bias, inputs).front();
}

}  // namespace

Program merge_projections(const Program& program, const AsContraction& as_contraction) {
  std::vector<Merger> mergers;
  find_families(program.body(), as_contraction, mergers);
  std::map<const Node*, Merger*> merger_of;
  for (Merger& merger : mergers) {
    for (const Projection& member : merger.family) merger_of[member.matmul] = &merger;
  }
  return translate(program, [&](GraphBuilder& graph, const Node& node, const Values& inputs) -> Values {
    if (!merger_of.contains(&node)) return {};
    auto& [contraction, family, wide, taken] = *merger_of.at(&node);
    if (!wide) wide = merge(graph, contraction, family, inputs[0]);
    // The kernels that read the slice do none of the matmul's work.
    graph.set_origin(std::ranges::find(family, &node, &Projection::matmul)->reshape->origin);
    const int64_t features = *node.output().dim(-1).integer();
    return {slice_axis(wide, -1, std::exchange(taken, taken + features), features)};
  });
}

}  // namespace ferrule::ops
