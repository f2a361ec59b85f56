#include "graph/rewrite.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/near_matches.h"

namespace ferrule {
namespace {

class Copier {
 public:
  Copier(const Program& program, const Translation& translation, const GraphBuilder::Rule& rule,
         RegionChoice choose = {})
      : program_(program),
        translation_(translation),
        choose_(std::move(choose)),
        graph_(program, rule),
        copies_(program.value_count()) {}

  Program copy(const Values& outputs, std::vector<std::string> names, const PortChanges& changes = {},
               const Preamble& preamble = {}) {
    copy_arguments(program_.body(), changes);
    if (preamble) preamble(graph_, [&](Value original) { return copy_ahead(original); });
    for (const auto& node : program_.body().nodes) {
      if (!copied_ahead_.contains(node.get())) copy_node(*node);
    }
    Values results = copies_of(outputs);
    for (size_t i = 0; i < results.size() && changes.output; ++i) results[i] = changes.output(names[i], results[i]);
    return graph_.finish(std::move(results), std::move(names), GraphBuilder::DeadNodes::Drop);
  }

 private:
  void copy_arguments(const Region& region, const PortChanges& changes = {}) {
    for (const Value argument : region.arguments) {
      record(argument,
             graph_.add_input(argument.name(), changes.input_type ? changes.input_type(argument) : argument.type()));
    }
  }

  void copy_nodes(const Region& region) {
    copy_arguments(region);
    for (const auto& node : region.nodes) copy_node(*node);
  }

  Value copy_ahead(Value original) {
    std::map<int, const Node*> in_order;
    for (Values wanted{original}; !wanted.empty();) {
      const Node* node = wanted.back().producer();
      wanted.pop_back();
      if (node == nullptr || !copied_ahead_.insert(node).second) continue;
      in_order.emplace(node->output().id(), node);
      wanted.insert(wanted.end(), node->inputs.begin(), node->inputs.end());
    }
    const Origin origin = graph_.origin();
    for (const auto& [id, node] : in_order) copy_node(*node);
    graph_.set_origin(origin);
    return copies_[original.id()];
  }

  void copy_node(const Node& node) {
    if (const Region* chosen = choose_ ? choose_(node) : nullptr) {
      copy_nodes(*chosen);
      for (size_t i = 0; i < node.outputs.size(); ++i) record(node.outputs[i], copies_[chosen->results[i].id()]);
      return;
    }
    std::vector<Region> regions;
    for (const Region& inner : node.regions) {
      regions.push_back(graph_.build_region([&] {
        copy_nodes(inner);
        return copies_of(inner.results);
      }));
    }
    graph_.set_origin(node.origin);
    try {
      Values inputs = copies_of(node.inputs);
      Values outputs = translation_ ? translation_(graph_, node, inputs) : Values{};
      if (outputs.empty()) outputs = graph_.add_like(node, std::move(inputs), std::move(regions));
      for (size_t i = 0; i < outputs.size(); ++i) record(node.outputs[i], outputs[i]);
    } catch (const Error& error) {
      throw node.origin.empty() ? error : error.at(program_.info().describe(node.origin));
    }
  }

  void record(Value original, Value copy) {
    // A value that was already there gains the original's readers, and loses the node that it now stands for.
    const bool is_new = copy.id() > newest_id_;
    GraphBuilder::set_uses(copy, is_new ? original.uses() : copy.uses() + original.uses() - 1);
    if (copy.name().empty() && copy.producer() != nullptr) GraphBuilder::set_name(copy, original.name());
    newest_id_ = std::max(newest_id_, copy.id());
    copies_[original.id()] = copy;
  }

  Values copies_of(const Values& originals) const {
    Values copies;
    for (const Value original : originals) copies.push_back(copies_[original.id()]);
    return copies;
  }

  const Program& program_;
  const Translation& translation_;
  const RegionChoice choose_;
  GraphBuilder graph_;
  Values copies_;
  std::unordered_set<const Node*> copied_ahead_;
  int newest_id_ = -1;
};

std::unordered_map<std::string, Value> values_by_name(const Program& program) {
  std::unordered_map<std::string, Value> named;
  for (size_t i = 0; i < program.outputs().size(); ++i) named.emplace(program.output_names()[i], program.outputs()[i]);
  for (const Value input : program.inputs()) named.emplace(input.name(), input);
  for (const auto& node : program.body().nodes) {
    for (const Value output : node->outputs) named.emplace(output.name(), output);
  }
  named.erase("");
  return named;
}

}  // namespace

Program rewrite(const Program& program, const GraphBuilder::Rule& rule) { return translate(program, {}, rule); }

Program translate(const Program& program, const Translation& translation, const GraphBuilder::Rule& rule) {
  return Copier(program, translation, rule).copy(program.outputs(), program.output_names());
}

Program change_ports(const Program& program, const PortChanges& changes, const Translation& translation,
                     const Preamble& preamble) {
  return Copier(program, translation, {}).copy(program.outputs(), program.output_names(), changes, preamble);
}

Program inline_regions(const Program& program, const RegionChoice& choose) {
  return Copier(program, {}, {}, choose).copy(program.outputs(), program.output_names());
}

Program with_outputs(const Program& program, std::span<const std::string> names) {
  const auto named = values_by_name(program);
  Values outputs;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) throw input_error("\"{}\" is fetched twice", name);
    if (!named.contains(name)) {
      std::vector<std::string> known;
      for (const auto& entry : named) known.push_back(entry.first);
      std::ranges::sort(known);
      throw input_error("the model has no value named \"{}\" to fetch{}", name, did_you_mean(name, known));
    }
    outputs.push_back(named.at(name));
  }
  return Copier(program, {}, {}).copy(outputs, {names.begin(), names.end()});
}

}  // namespace ferrule
