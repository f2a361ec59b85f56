#include "verify/first_nan.h"

#include <algorithm>

#include "verify/compare.h"
#include "verify/tap.h"

namespace ferrule::verify {
namespace {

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

WatchedRun run_plainly_watching_for_nan(const Trial& given, const Options& options) {
  const Trial trial = carried_in_float32(given, options);
  const Node* first = nullptr;
  WatchedRun run{run_plainly_with_tap(trial, options, [&](const Node& node, const Tensor& result) {
    if (first == nullptr && has_nan(result)) first = &node;
    return result;
  })};
  if (first != nullptr) run.first_nan = describe(trial, *first);
  return run;
}

}  // namespace ferrule::verify
