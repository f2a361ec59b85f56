#include "verify/tap.h"

#include "driver/builtins.h"
#include "graph/rewrite.h"
#include "ops/library.h"
#include "verify/compare.h"

namespace ferrule::verify {
namespace {

/// Registers the tap as a packed function for as long as it lives, and adds calls of it to a program.
class TapCalls {
 public:
  explicit TapCalls(Tap tap) {
    registry().add(name_, [this, tap](const Tensor& result, int64_t call) { return tap(*nodes_[call], result); });
  }
  TapCalls(const TapCalls&) = delete;
  TapCalls& operator=(const TapCalls&) = delete;
  ~TapCalls() { registry().remove(name_); }

  Value add(const Node& node, Value result) {
    nodes_.push_back(&node);
    return ops::call_library(result.builder(), name_, {result}, {std::ssize(nodes_) - 1}, result.type());
  }

 private:
  std::string name_ = fmt::format("verify.tap.{}", static_cast<const void*>(this));
  std::vector<const Node*> nodes_;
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

}  // namespace

Outputs run_plainly_with_tap(const Trial& trial, const Options& options, Tap tap) {
  TapCalls calls(tap);
  const std::vector<bool> is_result = results_of_source_nodes(trial.program());
  const auto add_tapped = [&](GraphBuilder& graph, const Node& node, const Values& inputs) -> Values {
    // What a branch or loop returns has been tapped inside it.
    if (!node.regions.empty() || node.inputs.empty() || node.outputs.empty()) return {};
    Values outputs = graph.add_like(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_float(outputs[i].dtype()) || !is_result[node.outputs[i].id()]) continue;
      // Later nodes may count on knowing a constant.
      if (!outputs[i].constant() || has_nan(outputs[i].constant())) outputs[i] = calls.add(node, outputs[i]);
    }
    return outputs;
  };
  return run_plainly(trial.with(translate(trial.program(), add_tapped)), options);
}

}  // namespace ferrule::verify
