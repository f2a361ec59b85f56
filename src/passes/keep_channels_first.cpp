#include <algorithm>
#include <map>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

constexpr size_t most_nodes_between_transposes = 32;

/// The spatial windows of a pool or a depthwise convolution with channels last, and none for any other node.
std::vector<WindowAxis> channelwise_windows(const Node& node) {
  const Value x = node.inputs[0];
  if (const auto* convolve = node.op.as<Convolve>()) {
    const Value weights = node.inputs[1];
    const bool is_depthwise = weights.dim(1).is(1) && weights.dim(0).is(convolve->groups);
    return is_depthwise ? convolve->windows(x.type(), weights.type()) : std::vector<WindowAxis>();
  }
  const std::vector<WindowAxis> all = node.op.as<ReduceWindow>()->windows(x.type());
  if (!all.front().is_identity() || !all.back().is_identity()) return {};
  return {all.begin() + 1, all.end() - 1};
}

/// The nodes between a transpose to channels first and the transposes to channels last that feed it.
class Sandwich {
 public:
  explicit Sandwich(Axes to_first) : to_first_(std::move(to_first)), to_last_(inverse_permutation(to_first_)) {}

  /// Whether they are windows and elementwise work, and nothing else reads what they make.
  bool can_turn(Value result) {
    if (!include(result) || !has_window_) return false;
    return std::ranges::all_of(uses_, [](const auto& node) { return node.first->output().uses() == node.second; });
  }

  /// The same value with channels first.
  Value turned(Value x) {
    if (const Value source = source_of(x)) return source;
    Value& known = turned_[x.id()];
    if (!known) known = turn(*x.producer());
    return known;
  }

 private:
  Value source_of(Value x) const {
    const auto transposed = match<Transpose>(x);
    return transposed && transposed->permutation == to_last_ ? transposed[0] : Value();
  }

  /// True of a bias or a pool's divisors, which cost next to nothing to transpose.
  bool is_slight(Value operand, const Node& reader) const {
    if (source_of(operand)) return false;
    const Value stored = match<Broadcast>(operand) ? match<Broadcast>(operand)[0] : operand;
    return stored.constant() ||
           loop::estimate(product(stored.shape())) < loop::estimate(product(reader.output().shape()));
  }

  bool include(Value x) {
    if (source_of(x)) return true;
    const Node* node = x.producer();
    if (node == nullptr || !x.builder().is_local(x) || x.rank() != std::ssize(to_first_)) return false;
    if (uses_[node]++ > 0) return true;
    if (uses_.size() > most_nodes_between_transposes) return false;
    if (is_any<Elementwise, Cast>(*node)) {
      return std::ranges::all_of(node->inputs, [&](Value input) { return is_slight(input, *node) || include(input); });
    }
    if (!is_any<Convolve, ReduceWindow>(*node) || x.dtype() != DType::F32) return false;
    const std::vector<WindowAxis> windows = channelwise_windows(*node);
    if (windows.empty()) return false;
    has_window_ = true;
    const WindowAxis down = windows.size() == 2 ? windows[0] : WindowAxis::identity(int64_t{1});
    return suits_planes(down, windows.back()) && include(node->inputs[0]);
  }

  Value turn(const Node& node) {
    GraphBuilder& graph = node.output().builder();
    graph.absorb_origin(node);
    if (const auto* op = node.op.as<Convolve>()) {
      return convolve_planes({op->strides, op->dilations, op->before, op->after}, turned(node.inputs[0]),
                             node.inputs[1], node.inputs.size() > 2 ? node.inputs[2] : Value());
    }
    if (const auto* op = node.op.as<ReduceWindow>())
      return reduce_window(op->permuted(to_first_), turned(node.inputs[0]));
    Values inputs = untransposed_inputs(node, node.inputs, to_last_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_slight(node.inputs[i], node)) inputs[i] = turned(node.inputs[i]);
    }
    return graph.add(node.op, inputs).front();
  }

  const Axes to_first_;
  const Axes to_last_;
  std::map<const Node*, int> uses_;
  std::map<int, Value> turned_;
  bool has_window_ = false;
};

Value drop_transposes_around_windows(Value y) {
  const auto transposed = match<Transpose>(y);
  if (!transposed) return {};
  const Axes& order = transposed->permutation;
  if (order != Axes{0, 2, 1} && order != Axes{0, 3, 1, 2}) return {};
  Sandwich sandwich(order);
  return sandwich.can_turn(transposed[0]) ? sandwich.turned(transposed[0]) : Value();
}

}  // namespace

Program keep_channels_first(const Program& program, const Target& target) {
  return has_gpu(target) ? program : rewrite(program, first_of({drop_transposes_around_windows}));
}

}  // namespace ferrule::passes
