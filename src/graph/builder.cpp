#include "graph/builder.h"

#include <algorithm>
#include <utility>

#include "graph/contents.h"
#include "graph/op.h"
#include "graph/program.h"
#include "loop/simplify.h"
#include "os/cancellation.h"

namespace ferrule {
namespace {

constexpr size_t max_origins = 8;

TensorType checked(TensorType type) {
  if (type.shape.size() > max_rank) {
    throw unsupported_error("a tensor has rank {}, and the limit is {}", type.rank(), max_rank);
  }
  type.shape = simplified(std::move(type.shape));
  if (std::ranges::any_of(type.shape, [](const Dim& dim) { return dim->bounds.max < 0; })) {
    throw model_error("the shape {} has a negative size", to_string(type.shape));
  }
  if (const auto sizes = fixed_sizes(type.shape)) byte_size(type.dtype, *sizes);
  return type;
}

}  // namespace

GraphBuilder::GraphBuilder() : open_regions_(1), own_info_(std::make_shared<ProgramInfo>()), info_(own_info_) {}

GraphBuilder::GraphBuilder(const Program& original, Rule rule)
    : open_regions_(1), info_(original.info_), rule_(std::move(rule)) {}

Value GraphBuilder::add_input(std::string name, TensorType type) {
  Region& region = open_regions_.back();
  region.argument_storage.push_back(std::make_unique<ValueData>(
      ValueData{.type = checked(std::move(type)), .id = value_count_++, .name = std::move(name), .builder = this}));
  return region.arguments.emplace_back(region.argument_storage.back().get());
}

Values GraphBuilder::add(Op op, Values inputs, std::vector<Region> regions) {
  for (const Value input : inputs) {
    if (&input.builder() != this) throw internal_error("an input of {} belongs to another program", op.name());
  }
  // Equal sizes are then `same` in fields, as they are in types.
  op = transform_dims(op, [](const Dim& dim) { return loop::simplify(dim); });
  Inference inference{inputs, regions};
  std::vector<ValueData> outputs;
  for (TensorType& type : op.infer(inference)) outputs.push_back({.type = checked(std::move(type)), .uses = 1});
  if (outputs.size() == 1) derive_contents(op, inference, outputs.front());

  return insert(std::make_unique<Node>(Node{.op = std::move(op),
                                            .inputs = std::move(inputs),
                                            .regions = std::move(regions),
                                            .requirements = std::move(inference.requirements),
                                            .bound_symbols = std::move(inference.bound_symbols),
                                            .output_storage = std::move(outputs)}));
}

Values GraphBuilder::add_like(const Node& original, Values inputs, std::vector<Region> regions) {
  const auto is_unchanged = [](Value before, Value after) {
    return same(before.type(), after.type()) && before.contents().has_value() == after.contents().has_value();
  };
  if (!std::ranges::equal(original.inputs, inputs, is_unchanged)) {
    return add(original.op, std::move(inputs), std::move(regions));
  }
  return insert(std::make_unique<Node>(Node{.op = original.op,
                                            .inputs = std::move(inputs),
                                            .regions = std::move(regions),
                                            .requirements = original.requirements,
                                            .bound_symbols = original.bound_symbols,
                                            .output_storage = original.output_storage}));
}

Values GraphBuilder::insert(std::unique_ptr<Node> node) {
  cancellation_point();
  node->origin = origin_;
  for (ValueData& output : node->output_storage) {
    output.id = value_count_++;
    output.name.clear();
    output.producer = node.get();
    output.builder = this;
    node->outputs.emplace_back(&output);
  }
  const Node& added = *open_regions_.back().nodes.emplace_back(std::move(node));
  if (!rule_) return added.outputs;
  Values replacements = rule_(added);
  origin_ = added.origin;
  return replacements.empty() ? added.outputs : replacements;
}

Region GraphBuilder::build_region(FunctionRef<Values()> body) {
  const Origin outer_origin = origin_;
  const int outer_first_id = std::exchange(first_local_id_, value_count_);
  const auto close = [&] {
    out_of_scope_.resize(first_local_id_, false);
    out_of_scope_.resize(value_count_, true);
    first_local_id_ = outer_first_id;
    Region region = std::move(open_regions_.back());
    open_regions_.pop_back();
    origin_ = outer_origin;
    return region;
  };
  open_regions_.emplace_back();
  try {
    Values results = body();
    open_regions_.back().results = std::move(results);
  } catch (...) {
    close();
    throw;
  }
  return close();
}

bool GraphBuilder::is_in_scope(Value value) const {
  return value.id() >= std::ssize(out_of_scope_) || !out_of_scope_[value.id()];
}

Dim GraphBuilder::new_symbol(const std::string& hint, loop::Interval bounds, int64_t typical) {
  std::string name = hint;
  while (!symbol_names_.emplace(name, 0).second) name = fmt::format("{}_{}", hint, ++symbol_names_[hint]);
  return loop::size_variable(name, bounds, typical);
}

void GraphBuilder::absorb_origin(const Node& node) {
  Origin merged = node.origin;
  for (const int source : origin_) {
    if (merged.size() < max_origins && std::ranges::count(merged, source) == 0) merged.push_back(source);
  }
  origin_ = std::move(merged);
}

/// Counts the uses of each value exactly, and cuts it off from this builder.
void GraphBuilder::seal(Region& region) {
  const auto define = [](ValueData& value) {
    value.uses = 0;
    value.builder = nullptr;
  };
  for (const Value argument : region.arguments) define(argument.data());
  for (const auto& node : region.nodes) {
    for (const Value input : node->inputs) ++input.data().uses;
    for (Region& inner : node->regions) seal(inner);
    std::ranges::for_each(node->output_storage, define);
  }
  for (const Value result : region.results) ++result.data().uses;
}

Program GraphBuilder::finish(Values outputs, std::vector<std::string> output_names, DeadNodes dead_nodes) {
  Region& body = open_regions_.front();
  body.results = std::move(outputs);
  if (dead_nodes == DeadNodes::Drop) erase_dead_nodes(body, value_count_);
  seal(body);

  Program program;
  program.body_ = std::make_shared<const Region>(std::move(body));
  program.output_names_ = std::move(output_names);
  program.info_ = info_;
  program.value_count_ = value_count_;
  return program;
}

}  // namespace ferrule
