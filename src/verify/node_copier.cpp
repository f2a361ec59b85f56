#include "verify/node_copier.h"

#include <set>

#include "graph/define_op.h"
#include "graph/match.h"
#include "ops/random.h"
#include "ops/sources.h"

namespace ferrule::verify {

NodeCopier::NodeCopier(const Program& original, const driver::Options& options)
    : original_(original), copies_(original.value_count()) {
  std::set<std::string> named(options.keep_native.begin(), options.keep_native.end());
  named.insert(options.keep_float32.begin(), options.keep_float32.end());
  const std::vector<SourceNode>& sources = original.info().sources;
  for (int i = 0; i < std::ssize(sources) && !named.empty(); ++i) {
    if (named.erase(sources[i].name) + named.erase(sources[i].op) > 0) copy_source(i);
  }
}

void NodeCopier::add_input(Value original, std::string name) {
  copies_[original.id()] = graph_.add_input(std::move(name), original.type());
}

void NodeCopier::copy(const Node& node) {
  std::vector<Region> regions;
  for (const Region& inner : node.regions) {
    regions.push_back(graph_.build_region([&] {
      for (const Value argument : inner.arguments) add_input(argument, argument.name());
      for (const auto& inner_node : inner.nodes) copy(*inner_node);
      return copies_of(inner.results);
    }));
  }
  Origin origin;
  for (const int source : node.origin) origin.push_back(copy_source(source));
  graph_.set_origin(std::move(origin));
  if (const auto* draw = node.op.as<ops::Draw>()) return bind(draw->symbol, draws_++);

  const Values outputs = graph_.add_like(node, copies_of(node.inputs), std::move(regions));
  for (size_t i = 0; i < outputs.size(); ++i) {
    GraphBuilder::set_name(outputs[i], node.outputs[i].name());
    copies_[node.outputs[i].id()] = outputs[i];
  }
}

void NodeCopier::bind(const Dim& symbol, int64_t value) {
  graph_.add(Op::of(ops::ReadSizes{{symbol}}), {ops::size_value(graph_, value)});
}

Values NodeCopier::copies_of(const Values& originals) const {
  Values copies;
  for (const Value original : originals) copies.push_back(copies_[original.id()]);
  return copies;
}

int NodeCopier::copy_source(int source) {
  std::vector<SourceNode>& copied = graph_.info().sources;
  const auto [entry, is_new] = sources_.emplace(source, copied.size());
  if (is_new) copied.push_back(original_.info().sources[source]);
  return entry->second;
}

Program with_fixed_draws(const Program& program, const driver::Options& options) {
  if (!has_node(program.body(), &is_any<ops::Draw>)) return program;
  NodeCopier copier(program, options);
  for (const Value input : program.inputs()) copier.add_input(input, input.name());
  for (const auto& node : program.body().nodes) copier.copy(*node);
  return copier.graph().finish(copier.copies_of(program.outputs()), program.output_names());
}

}  // namespace ferrule::verify
