#include "driver/verify/first_nan.h"

#include <algorithm>

#include "driver/builtins.h"
#include "driver/verify/compare.h"
#include "graph/rewrite.h"
#include "ops/library.h"

namespace ferrule::driver {
namespace {

/// A packed function that passes a tensor through, and notes the number that came with the first to hold a NaN.
class Watcher {
 public:
  Watcher() {
    registry().add(name_, ffi::Function::packed([this](ffi::Arguments arguments) {
                     if (!first_ && has_nan(arguments[0])) first_ = arguments[1].integer();
                     return arguments[0];
                   }));
  }
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher() { registry().remove(name_); }

  Value watch(Value value, int64_t number) const {
    return ops::call_library(value.builder(), name_, {value}, {number}, value.type());
  }
  const std::optional<int64_t>& first() const { return first_; }

 private:
  std::string name_ = fmt::format("verify.watch.{}", static_cast<const void*>(this));
  std::optional<int64_t> first_;
};

/// By id, the values that leave a node of the user's model. Inside one, a NaN may be made and then not selected.
std::vector<bool> results_of_source_nodes(const Program& program) {
  std::vector<bool> is_result(program.value_count());
  const auto add_results = [&](const Region& region) {
    for (const Value result : region.results) is_result[result.id()] = true;
  };
  add_results(program.body());
  for_each_node(program.body(), [&](const Node& node) {
    for (const Region& inner : node.regions) add_results(inner);
    for (const Value input : node.inputs) {
      const Node* producer = input.producer();
      if (producer != nullptr && (node.origin.empty() || producer->origin != node.origin)) is_result[input.id()] = true;
    }
  });
  return is_result;
}

bool is_same_source(const Node& a, const Node& b) { return &a == &b || (!a.origin.empty() && a.origin == b.origin); }

/// The input or weight with a NaN that the user's node reads, if there is one.
std::string giver_of_nan(const Trial& trial, const Node& reader) {
  std::string giver;
  for_each_node(trial.program().body(), [&](const Node& node) {
    if (!is_same_source(node, reader)) return;
    for (const Value input : node.inputs) {
      if (input.constant() && !is_same_source(*input.producer(), reader) && has_nan(input.constant())) {
        giver = fmt::format("the weight \"{}\"", input.name());
      } else if (std::ranges::count(trial.program().inputs(), input) > 0 &&
                 has_nan(trial.inputs[runtime::find_input(trial.ports, input.name())])) {
        giver = fmt::format("the input \"{}\"", input.name());
      }
    }
  });
  return giver;
}

FirstNan describe(const Trial& trial, const Node& node) {
  return {node.origin.empty() ? SourceNode{node.output().name(), std::string(node.op.name())}
                              : trial.program().info().sources[node.origin.front()],
          giver_of_nan(trial, node)};
}

}  // namespace

WatchedRun run_plainly_watching_for_nan(const Trial& trial, const Options& options) {
  Watcher watcher;
  const std::vector<bool> is_result = results_of_source_nodes(trial.program());
  std::vector<const Node*> watched;
  const auto add_watched = [&](GraphBuilder& graph, const Node& node, const Values& inputs) -> Values {
    // What a branch or loop returns has been watched inside it.
    if (!node.regions.empty() || node.inputs.empty() || node.outputs.empty()) return {};
    Values outputs = graph.add_like(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_float(outputs[i].dtype()) || !is_result[node.outputs[i].id()]) continue;
      if (outputs[i].constant() && !has_nan(outputs[i].constant())) continue;
      outputs[i] = watcher.watch(outputs[i], std::ssize(watched));
      watched.push_back(&node);
    }
    return outputs;
  };
  WatchedRun result{run_plainly(trial.with(translate(trial.program(), add_watched)), options)};
  if (watcher.first()) result.first_nan = describe(trial, *watched[*watcher.first()]);
  return result;
}

}  // namespace ferrule::driver
