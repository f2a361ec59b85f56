#include <algorithm>

#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/nn/attention.h"
#include "ops/products.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "passes/half.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

bool rounds(Operation combine) { return combine == Operation::Add || combine == Operation::Mul; }

bool is_reduction_or_transcendental(const Op& op) {
  if (const auto* elementwise = op.as<Elementwise>()) return is_transcendental(elementwise->function);
  if (const auto* reduce = op.as<Reduce>()) return rounds(reduce->combine);
  if (const auto* scan = op.as<Scan>()) return rounds(scan->combine);
  const auto* window = op.as<ReduceWindow>();
  return window != nullptr && rounds(window->combine);
}

/// A composite written out in primitives, as a program of its own.
Program definition_of(const Node& node) {
  GraphBuilder graph;
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(graph.add_input("", input.type()));
  const Values outputs = node.op.decompose(inputs);
  return decompose(graph.finish(outputs, std::vector<std::string>(outputs.size())));
}

/// Other composites, such as quantisation, may owe their results to the way that half precision rounds.
bool gains_as_a_whole(const Node& composite) {
  bool gains = false;
  bool reads_bits = false;
  for_each_node(definition_of(composite).body(), [&](const Node& node) {
    gains |= is_reduction_or_transcendental(node.op);
    reads_bits |= node.op.as<Bitcast>() != nullptr && (is_half(node.inputs[0]) || is_half(node.output()));
  });
  return gains && !reads_bits;
}

Values in_float32(const Node& node) {
  Values inputs = node.inputs;
  for (Value& input : inputs) input = is_half(input) ? cast(input, DType::F32) : input;
  Values outputs = inputs.front().builder().add(node.op, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = cast(outputs[i], node.outputs[i].dtype());
  return outputs;
}

Values widen(const Node& node) {
  // A cache stays whole, so that it can be updated in place.
  if (std::ranges::none_of(node.inputs, is_half) || is_any<ExtendCache>(node)) return {};
  if (node.op.form() == OpForm::Composite) {
    // Written out, a convolution has its casts next to the product, where the weights can stay narrow.
    return gains_as_a_whole(node) ? in_float32(node) : node.op.decompose(node.inputs);
  }
  const bool gains = is_reduction_or_transcendental(node.op) || is_product(node);
  return gains ? in_float32(node) : Values{};
}

}  // namespace

Program compute_half_in_float32(const Program& program) {
  return has_half(program) ? rewrite(program, widen) : program;
}

}  // namespace ferrule::passes
