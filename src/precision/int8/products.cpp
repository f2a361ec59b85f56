#include "precision/int8/products.h"

#include <algorithm>
#include <bit>
#include <map>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/window.h"
#include "passes/integer/codes.h"
#include "passes/passes.h"
#include "passes/product_operands.h"
#include "precision/int8/weights.h"

namespace ferrule::precision {
namespace {

using namespace ops;
using namespace passes;
using enum DType;
using loop::Operation;

/// A constant that broadcasts along one axis of `x`, with `function` of each channel's scale.
Value per_channel(Value x, int64_t axis, const InputCoding& coding, FunctionRef<float(float)> function) {
  std::vector<int64_t> shape(x.rank() - axis, 1);
  shape.front() = std::ssize(coding.scales);
  const Tensor factors = Tensor::allocate(F32, shape);
  std::ranges::transform(coding.scales, factors.mutable_data<float>(), function);
  return constant(x.builder(), factors);
}

/// What `x` is the ReLU of, if it is one.
Value before_relu(Value x) {
  const auto f = match<Elementwise>(x);
  if (!f || f->function != Operation::Max) return {};
  const Value floor = match<Broadcast>(f[1])[0];
  return is_zero_constant(floor ? floor : f[1]) ? f[0] : Value();
}

/// Whether `x` takes maxima within each channel, which are the same before rounding and after.
bool is_max_pool(Value x, int64_t axis) {
  const auto pool = match<ReduceWindow>(x);
  return pool && pool->combine == Operation::Max && pool[0].uses() == 1 && pool->window[axis] == 1 &&
         pool->strides[axis] == 1 && pool->before[axis].is(0) && pool->after[axis].is(0);
}

class ByteWriter {
 public:
  explicit ByteWriter(const Target& target) : byte_(target.byte_dot == ByteDot::SignedBySigned ? I8 : U8) {}

  /// Says that every reader of `x` will take its bytes, so the node that makes it may be done on those.
  void note_only_bytes(Value x) { only_bytes_.insert(x.id()); }

  /// What stands for `node`, given what its inputs have become.
  Value multiply(const Node& node, const Values& inputs, const Int8Product& settings) {
    GraphBuilder& graph = inputs[0].builder();
    const WeightedProduct product = *WeightedProduct::of(node);
    const Codes& codes = codes_of(inputs[0], product.channel_axis(), *settings.coding);
    const RoundedWeights weights = product.rounded(for_weights(*codes.coding), settings.weight_spread);
    const int zero_point = zero_point_of(*codes.coding);

    graph.set_origin(node.origin);
    const Value factors = cast(constant(graph, weights.codes), I32);
    const Value start = zero_point != 0 ? constant(graph, weights.starts) : Value();
    Value sums;
    if (const auto* original = node.op.as<Convolve>()) {
      Convolve op = *original;
      const Value bytes =
          zero_point != 0 ? padded_for(op, codes.bytes, 1, scalar(graph, byte_, zero_point)) : codes.bytes;
      sums = convolve(op, cast(bytes, I32), factors, start);
    } else {
      Subscripts letters = Subscripts::parse(node.op.as<MatMul>()->equation);
      if (product.has_features_last()) std::ranges::reverse(letters.rhs);
      sums = contract(letters, cast(codes.bytes, I32), factors, start);
    }

    // The scaling may join another product's kernel, which should not be taken for this one's.
    graph.set_origin({});
    const Value bias = inputs.size() > 2 ? inputs[2] : Value();
    const Value result = elementwise(Operation::MultiplyAdd,
                                     {cast(sums, F32), constant(graph, weights.scales), shifts(graph, weights, bias)});
    graph.set_origin(node.origin);
    return result;
  }

  /// `x` as its bytes have it, which are channels last.
  Value through_bytes(Value x, const InputCoding& coding) {
    const int64_t axis = x.rank() - 1;
    const Origin origin = x.builder().origin();
    const Codes& codes = codes_of(x, axis, coding);
    x.builder().set_origin(origin);
    const int zero_point = zero_point_of(*codes.coding);
    const Value steps = cast(codes.bytes, F32);
    return (zero_point != 0 ? steps - zero_point : steps) * per_channel(x, axis, *codes.coding, std::identity());
  }

 private:
  struct Codes {
    Value bytes;
    const InputCoding* coding;
  };

  int zero_point_of(const InputCoding& coding) const { return coding.zero_point + (byte_ == I8 ? INT8_MIN : 0); }

  InputCoding for_weights(InputCoding coding) const {
    coding.zero_point = zero_point_of(coding);
    return coding;
  }

  static Value shifts(GraphBuilder& graph, const RoundedWeights& weights, Value bias) {
    if (!bias) return constant(graph, weights.drifts);
    const Tensor& known = bias.constant();
    if (!known || known.size() != weights.drifts.size()) return bias + constant(graph, weights.drifts);
    const Tensor sums = weights.drifts.copy();
    for (int64_t i = 0; i < sums.size(); ++i) sums.mutable_data<float>()[i] += known.get<float>(i);
    return constant(graph, sums);
  }

  /// The layers that read one value share its bytes, in the coding of the first.
  const Codes& codes_of(Value x, int64_t axis, const InputCoding& coding) {
    Codes& codes = codes_[{x.id(), axis}];
    if (!codes.bytes) codes = {encode(x, axis, coding), &coding};
    return codes;
  }

  Value encode(Value x, int64_t axis, const InputCoding& coding) const {
    GraphBuilder& graph = x.builder();
    const bool is_only_bytes = x.uses() == 1 || only_bytes_.contains(x.id());
    if (is_only_bytes && is_max_pool(x, axis)) {
      const Value bytes = encode(x.producer()->inputs[0], axis, coding);
      graph.set_origin(x.producer()->origin);
      return reduce_window(*made_by<ReduceWindow>(x), bytes);
    }
    if (x.producer() != nullptr) graph.set_origin(x.producer()->origin);
    // With no codes below zero, the clamp does a ReLU's work.
    const Value unclamped = is_only_bytes && coding.zero_point == 0 ? before_relu(x) : Value();

    // Adding this rounds to a whole number and leaves that in the low bits. Further out the bits keep their order.
    constexpr float anchor = 0x1.8p23F;
    const Value factors = per_channel(x, axis, coding, [](float scale) { return 1 / scale; });
    const Value shift = scalar(graph, F32, static_cast<double>(anchor) + zero_point_of(coding));
    const Value bits = bitcast(elementwise(Operation::MultiplyAdd, {unclamped ? unclamped : x, factors, shift}), I32);
    const auto origin = static_cast<double>(std::bit_cast<int32_t>(anchor));
    const double lowest = origin + static_cast<double>(lowest_integer(byte_));
    return cast(clamp(bits, lowest, lowest + UINT8_MAX) - origin, byte_);
  }

  DType byte_;
  std::unordered_set<int> only_bytes_;
  std::map<std::pair<int, int64_t>, Codes> codes_;
};

bool is_addition(const Node& node) {
  const auto* f = node.op.as<Elementwise>();
  return f != nullptr && f->function == Operation::Add;
}

/// How many of `products` read each value, by its id.
std::unordered_map<int, int> count_readers(const std::unordered_set<const Node*>& products) {
  std::unordered_map<int, int> readers;
  for (const Node* product : products) ++readers[product->inputs[0].id()];
  return readers;
}

}  // namespace

std::unordered_set<int> residuals_among(const Program& program, const std::unordered_set<const Node*>& products) {
  std::unordered_set<const Node*> convolutions = products;
  std::erase_if(convolutions, [](const Node* product) { return product->op.as<Convolve>() == nullptr; });
  const std::unordered_map<int, int> readers = count_readers(convolutions);
  std::unordered_set<int> residuals;
  for (const auto& node : program.body().nodes) {
    if (!is_addition(*node)) continue;
    for (const Value x : node->inputs) {
      const auto found = readers.find(x.id());
      if (found != readers.end() && x.producer() != nullptr && x.uses() == found->second + 1) residuals.insert(x.id());
    }
  }
  return residuals;
}

Program multiply_in_int8(const Program& program, const Int8Products& chosen, const Target& target) {
  if (chosen.empty()) return program;
  std::unordered_set<const Node*> products;
  std::unordered_map<int, const InputCoding*> codings;
  for (const auto& node : program.body().nodes) {
    if (!chosen.contains(node.get())) continue;
    products.insert(node.get());
    codings.emplace(node->inputs[0].id(), chosen.at(node.get()).coding);
  }
  const std::unordered_set<int> residuals = residuals_among(program, products);
  const std::unordered_map<int, int> readers = count_readers(products);

  ByteWriter writer(target);
  const auto lower = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (products.contains(&node)) {
      const Value x = node.inputs[0];
      if (residuals.contains(x.id()) || readers.at(x.id()) == x.uses()) writer.note_only_bytes(inputs[0]);
      return {writer.multiply(node, inputs, chosen.at(&node))};
    }
    const auto is_residual = [&](Value x) { return residuals.contains(x.id()); };
    if (std::ranges::none_of(node.inputs, is_residual)) return {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_residual(node.inputs[i])) inputs[i] = writer.through_bytes(inputs[i], *codings.at(node.inputs[i].id()));
    }
    return graph.add_like(node, std::move(inputs));
  };
  return make_broadcasts_explicit(translate(program, lower));
}

Program switch_to_int8(const Program& program, const Int8Products& chosen, const Target& target,
                       const std::string& input_name, int64_t count) {
  ByteWriter writer(target);
  Value switches;
  const auto add_both = [&](GraphBuilder& graph, const Node& node, const Values& inputs) -> Values {
    const auto found = chosen.find(&node);
    if (found == chosen.end()) return {};
    if (!switches) switches = graph.add_input(input_name, {Bool, Shape(1, count)});
    const Value exact = graph.add_like(node, inputs).front();
    const Value rounded = writer.multiply(node, inputs, found->second);
    return {select(slice_axis(switches, 0, found->second.place, int64_t{1}), rounded, exact)};
  };
  return make_broadcasts_explicit(translate(program, add_both));
}

}  // namespace ferrule::precision
