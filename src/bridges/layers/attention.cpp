// Attention, as one node or as exporters write it out.
#include "ops/nn/attention.h"

#include <algorithm>
#include <cmath>

#include "bridges/layers/operands.h"
#include "bridges/layers/operators.h"
#include "bridges/layers/patterns.h"
#include "graph/match.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::bridges {
namespace {

using loop::Operation;

constexpr std::string_view product_for_each_head = "abcd,abde->abce";
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Masks are often the lowest float32, which would round to -infinity and make NaN of a query that sees no key.
Value held_in_range(Value bias) {
  constexpr double lowest = -32768;
  return ops::select(ops::equal(bias, -infinity), bias, ops::max(bias, lowest));
}

struct Rebuild {
  double scale = 1;
  bool has_transposed_keys = false;
  /// PyTorch gives zeros to a query whose bias is -infinity throughout.
  bool zeroes_blind_queries = false;

  Value operator()(const Values& operands, const Stamp& stamp) const {
    const Axes swap{0, 2, 1, 3};
    const Value keys = transposed(operands[1], has_transposed_keys ? Axes{0, 3, 1, 2} : swap);
    Values inputs{transposed(operands[0], swap), keys, transposed(operands[2], swap)};
    const Value bias = operands.size() == 4 ? spread(operands[3], operands[0].shape(), keys.dim(1)) : Value();
    if (bias) inputs.push_back(held_in_range(bias));
    const Value y = ops::transpose(add_layer(AttentionLayer{.scale = scale}, inputs, stamp), swap);
    return bias && zeroes_blind_queries ? ops::select(ops::equal(ops::reduce_max(bias, {3}), -infinity), 0, y) : y;
  }

  static Value spread(Value bias, const Shape& queries, const Dim& key_count) {
    const auto kept = [&](int64_t axis) {
      const int64_t own_axis = axis - (4 - bias.rank());
      return own_axis < 0 || bias.dim(own_axis).is(1) ? Dim(1) : queries[axis];
    };
    return ops::broadcast(ops::cast(bias, DType::F32), {kept(0), kept(1), queries[2], key_count});
  }
};

/// Walks back from the second product: matmul(softmax(matmul(q, k') * scale + bias), v).
class WrittenOut {
 public:
  explicit WrittenOut(SoleReader sole_reader) : sole_reader_(sole_reader) {}

  std::optional<Candidate> until(const Node& mix) && {
    nodes_ = {&mix};
    const Value weights = without_nan_guard(mix.inputs[0]);
    const auto softmax = match<ops::Softmax>(weights);
    if (!softmax || softmax->axis != 3 || !(rebuild_.zeroes_blind_queries || is_private(weights))) return std::nullopt;
    nodes_.push_back(softmax.node);

    Value scores = softmax[0];
    Value bias;
    if (const Node* sum = made(scores, Operation::Add)) {
      scores = sum->inputs[is_product(sum->inputs[0]) ? 0 : 1];
      bias = other_operand(*sum, scores);
      nodes_.push_back(sum);
    }
    if (!is_product(scores) || !same(scores.shape(), weights.shape())) return std::nullopt;
    const Node& product = *unscaled(scores).producer();
    nodes_.push_back(&product);
    Values operands{unscaled(product.inputs[0]), keys_in(unscaled(product.inputs[1])), mix.inputs[1]};
    if (bias) operands.push_back(bias);
    std::ranges::sort(nodes_, {}, [](const Node* node) { return node->output().id(); });
    return Candidate{nodes_, operands, rebuild_};
  }

  static bool multiplies_each_head(const Node* node) {
    const auto* matmul = node == nullptr ? nullptr : node->op.as<ops::MatMul>();
    return matmul != nullptr && matmul->equation == product_for_each_head && node->inputs.size() == 2;
  }

 private:
  bool is_private(Value x) const { return sole_reader_(x) != nullptr; }
  const Node* made(Value x, Operation function) const {
    return is_private(x) && applies(x.producer(), function) ? x.producer() : nullptr;
  }
  bool is_product(Value scores) const {
    const Value product = WrittenOut(sole_reader_).unscaled(scores);
    return is_private(product) && multiplies_each_head(product.producer());
  }

  /// Moves positive constant factors into the scale.
  Value unscaled(Value x) {
    const Node* quotient = made(x, Operation::Div);
    const Node* node = quotient != nullptr ? quotient : made(x, Operation::Mul);
    if (node == nullptr) return x;
    const Value inner = node->inputs[quotient == nullptr && number_in(node->inputs[0]) ? 1 : 0];
    const double number = number_in(other_operand(*node, inner)).value_or(0);
    if (!(number > 0 && number < infinity) || inner.rank() != x.rank()) return x;
    rebuild_.scale *= quotient != nullptr ? 1 / number : number;
    nodes_.push_back(node);
    return unscaled(inner);
  }

  /// From select(p != p, 0, p) to p.
  Value without_nan_guard(Value x) {
    const Node* choice = made(x, Operation::Select);
    const Node* test = choice == nullptr ? nullptr : made(choice->inputs[0], Operation::NotEqual);
    if (test == nullptr || number_in(choice->inputs[1]) != 0.0) return x;
    const Value p = choice->inputs[2];
    if (test->inputs != Values{p, p} || p.uses() != 3 || p.rank() != x.rank()) return x;
    nodes_.insert(nodes_.end(), {choice, test});
    rebuild_.zeroes_blind_queries = true;
    return p;
  }

  /// PyTorch transposes the keys with their batch and heads as one axis.
  Value keys_in(Value columns) {
    const auto split = match<ops::Reshape>(columns);
    const auto turn = match<ops::Transpose>(split[0]);
    const auto merge = match<ops::Reshape>(turn[0]);
    const Shape rows = ops::permuted(columns.shape(), {0, 1, 3, 2});
    rebuild_.has_transposed_keys = !merge || turn->permutation != Axes{0, 2, 1} || !same(merge[0].shape(), rows) ||
                                   !same({turn[0].dim(1), turn[0].dim(2)}, {rows[2], rows[3]});
    return rebuild_.has_transposed_keys ? columns : merge[0];
  }

  SoleReader sole_reader_;
  Nodes nodes_;
  Rebuild rebuild_;
};

}  // namespace

std::optional<Candidate> attention_until(const Node& node, SoleReader sole_reader) {
  if (WrittenOut::multiplies_each_head(&node)) return WrittenOut(sole_reader).until(node);
  const auto* attention = node.op.as<ops::Attention>();
  if (attention == nullptr || attention->cap > 0 || attention->scale < 0) return std::nullopt;
  const int64_t features = node.inputs[0].dim(3).integer().value_or(0);
  if (features == 0) return std::nullopt;
  const double scale = attention->scale > 0 ? attention->scale : 1 / std::sqrt(static_cast<double>(features));
  return Candidate{{&node}, node.inputs, Rebuild{scale}};
}

}  // namespace ferrule::bridges
