// A matmul or a convolution, and what follows it.
#include <algorithm>

#include "bridges/layers/operands.h"
#include "bridges/layers/operators.h"
#include "bridges/layers/patterns.h"
#include "graph/match.h"
#include "ops/lone_number.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/conv.h"

namespace ferrule::bridges {
namespace {

using loop::Operation;

/// A half-precision model keeps its weights behind casts, which need not run.
Value as_stored(Value x) {
  const auto cast = match<ops::Cast>(x);
  return cast && cast[0].constant() && is_float(cast[0].dtype()) && bytes_of(cast[0].dtype()) == 2 ? cast[0] : x;
}

/// Whether `term` has one element for each position on this axis of `y`, and is the same along the others.
bool lies_along(Value term, Value y, int64_t axis) {
  Shape expected(y.rank(), 1);
  expected[axis] = y.dim(axis);
  return same(ops::joined({Shape(y.rank() - term.rank(), 1), term.shape()}), expected);
}

/// Follows a product through the nodes that can be its epilogue.
class Follower {
 public:
  Follower(const Node& product, int64_t bias_axis, SoleReader sole_reader)
      : found{{&product}}, bias_axis_(bias_axis), sole_reader_(sole_reader) {
    for (const Value input : product.inputs) found.operands.push_back(as_stored(input));
    epilogue.bias = product.inputs.size() == 3;
  }

  void take_epilogue() {
    epilogue.bias = epilogue.bias || take_term([&](Value term) { return lies_along(term, result(), bias_axis_); });
    epilogue.residual = take_term([&](Value term) { return same(term.shape(), result().shape()); });
    epilogue.relu = take_bound(Operation::Max, [](double floor) { return floor == 0; }).has_value();
    if (!epilogue.relu) return;
    epilogue.ceiling =
        take_bound(Operation::Min, [](double ceiling) { return ceiling > 0; }).value_or(epilogue.ceiling);
  }

  Candidate found;
  Epilogue epilogue;

 private:
  Value result() const { return found.nodes.back()->output(); }

  /// The node that applies this function to the result so far, and keeps its shape.
  const Node* next(Operation function) const {
    const Node* node = sole_reader_(result());
    return applies(node, function) && same(node->output().shape(), result().shape()) ? node : nullptr;
  }

  bool take_term(FunctionRef<bool(Value)> fits) {
    const Node* sum = next(Operation::Add);
    if (sum == nullptr || !fits(other_operand(*sum, result()))) return false;
    found.operands.push_back(as_stored(other_operand(*sum, result())));
    found.nodes.push_back(sum);
    return true;
  }

  std::optional<double> take_bound(Operation function, FunctionRef<bool(double)> fits) {
    const Node* node = next(function);
    const std::optional<double> bound =
        node == nullptr ? std::nullopt : ops::lone_number_in(other_operand(*node, result()));
    if (!bound || !fits(*bound)) return std::nullopt;
    found.nodes.push_back(node);
    return bound;
  }

  int64_t bias_axis_;
  SoleReader sole_reader_;
};

template <typename Layer>
Value apply_layer(const Layer& layer, Values operands, const Stamp& stamp) {
  if (layer.bias) operands[2] = ops::reshape(operands[2], {product(operands[2].shape())});
  return add_layer(layer, std::move(operands), stamp);
}

Value apply_channels_last(const ConvLayer& layer, Values operands, const Stamp& stamp) {
  Axes order = ops::axes_from(0, operands[0].rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  operands[0] = transposed(operands[0], order);
  if (layer.residual) operands.back() = transposed(operands.back(), order);
  return ops::channels_first(apply_layer(layer, std::move(operands), stamp));
}

}  // namespace

std::optional<Candidate> product_from(const Node& node, SoleReader sole_reader) {
  const auto* matmul = node.op.as<ops::MatMul>();
  const auto* conv = node.op.as<ops::Conv>();
  if ((matmul == nullptr && conv == nullptr) || node.output().rank() == 0) return std::nullopt;
  Follower follower(node, conv != nullptr ? 1 : node.output().rank() - 1, sole_reader);
  follower.take_epilogue();
  if (conv != nullptr) {
    follower.found.rebuild = std::bind_front(apply_channels_last, ConvLayer{follower.epilogue, *conv, conv->groups});
  } else {
    follower.found.rebuild =
        std::bind_front(apply_layer<MatMulLayer>, MatMulLayer{follower.epilogue, matmul->equation});
  }
  return std::move(follower.found);
}

}  // namespace ferrule::bridges
