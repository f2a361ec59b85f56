#include "verify/tap.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "driver/builtins.h"
#include "graph/rewrite.h"
#include "ops/library.h"

namespace ferrule::verify {
namespace {

/// Sees a float result of a node as it is made, and returns what the run goes on with. The tensor is only lent.
using Tap = FunctionRef<Tensor(const Node& node, const Tensor& result)>;

/// Registers the tap as a packed function for as long as it lives, and adds calls of it to a program.
class TapCalls {
 public:
  explicit TapCalls(Tap tap) {
    driver::registry().add(name_,
                           [this, tap](const Tensor& result, int64_t call) { return tap(*nodes_[call], result); });
  }
  TapCalls(const TapCalls&) = delete;
  TapCalls& operator=(const TapCalls&) = delete;
  ~TapCalls() { driver::registry().remove(name_); }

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

/// A run of the plain pipeline with a tap after each node of the user's model, those in branches and loops included.
/// A tap rounds a half-precision value, so the trial should be one that `ready_for_taps` gave.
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

constexpr float relative_noise = 4e-6f;
/// One run is one sample of the noise.
constexpr double margin = 4;

Tensor with_noise(const Tensor& tensor, std::minstd_rand& random) {
  if (tensor.dtype() != DType::F32) return tensor;
  std::uniform_real_distribution<float> factor(1 - relative_noise, 1 + relative_noise);
  Tensor noisy = tensor.copy();
  for (float& x : std::span(noisy.mutable_data<float>(), noisy.size())) {
    // A number with so few digits has not been rounded. It may be a count or an index.
    const bool is_exact = (std::bit_cast<uint32_t>(x) & 0xff) == 0;
    const float changed = x * factor(random);
    if (!is_exact && std::isfinite(changed)) x = changed;
  }
  return noisy;
}

}  // namespace

WatchedRun run_plainly_watching_for_nan(const Trial& given, const Options& options) {
  const Trial trial = ready_for_taps(given, options);
  const Node* first = nullptr;
  WatchedRun run{run_plainly_with_tap(trial, options, [&](const Node& node, const Tensor& result) {
    if (first == nullptr && has_nan(result)) first = &node;
    return result;
  })};
  if (first != nullptr) run.first_nan = describe(trial, *first);
  return run;
}

double share_taken_by_rounding(const Case& test, const Options& options, const Tolerance& tolerance) {
  std::minstd_rand random;
  Outputs noisy;
  try {
    noisy = run_plainly_with_tap(ready_for_taps(test.trial, options), options,
                                 [&](const Node&, const Tensor& result) { return with_noise(result, random); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Input) throw;
    return 0;  // The noise has put an index out of range, and so excuses nothing.
  }
  double share = 0;
  for (size_t i = 0; i < noisy.size(); ++i) {
    share = std::max(share, compare(noisy[i], test.reference[i], tolerance).share_of_tolerance);
  }
  return margin * share;
}

}  // namespace ferrule::verify
