#include "ops/nn/written_out_attention.h"

#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "ops/lone_number.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"

namespace ferrule::ops {
namespace {

using loop::Operation;

bool multiplies_each_head(const Node* node) {
  const auto* matmul = node == nullptr ? nullptr : node->op.as<MatMul>();
  return matmul != nullptr && matmul->equation == "abcd,abde->abce" && node->inputs.size() == 2;
}

/// The one element of a constant, which may have been widened.
std::optional<double> widened_number_in(Value value) {
  if (const auto widening = match<Cast>(value); widening && widening->to == accumulator_for(widening[0].dtype())) {
    value = widening[0];
  }
  return lone_number_in(value);
}

class AttentionWalk {
 public:
  AttentionWalk(FunctionRef<bool(Value)> is_private, double highest_fill)
      : is_private_(is_private), highest_fill_(highest_fill) {}

  std::optional<WrittenOutAttention> until(const Node& mix) && {
    found_.nodes = {&mix};
    const Value guarded = uncast(mix.inputs[0]);
    const Value unguarded = without_nan_guard(guarded);
    const Value weights = uncast(unguarded);
    const auto softmax = match<Softmax>(weights);
    const bool is_absorbed = (unguarded != guarded && weights == unguarded) || is_private_(weights);
    if (!softmax || softmax->axis != 3 || !is_absorbed) return std::nullopt;
    found_.nodes.push_back(softmax.node);

    const Value scores = unmasked(softmax[0]);
    if (!is_product(scores)) return std::nullopt;
    const Node& product = *uncapped(scores).producer();
    found_.nodes.push_back(&product);
    found_.scores_shape = scores.shape();
    found_.weights_shape = weights.shape();
    found_.queries = unscaled(product.inputs[0], /*skips_casts=*/false);
    found_.keys = keys_in(unscaled(product.inputs[1], /*skips_casts=*/false));
    found_.values = mix.inputs[1];
    std::ranges::sort(found_.nodes, {}, [](const Node* node) { return node->output().id(); });
    return std::move(found_);
  }

 private:
  const Node* made(Value x, Operation function) const {
    return is_private_(x) ? match_function(function, x).node : nullptr;
  }
  bool is_product(Value scores) const {
    AttentionWalk trial(is_private_, highest_fill_);
    const Value product = trial.uncapped(scores);
    return is_private_(product) && multiplies_each_head(product.producer());
  }

  Value unmasked(Value x) {
    constexpr size_t most_masks = 4;
    x = uncast(x);
    if (found_.masks.size() == most_masks) return x;
    const auto take = [&](const Node& node, size_t own, WrittenOutAttention::Mask mask) {
      found_.nodes.push_back(&node);
      found_.masks.insert(found_.masks.begin(), mask);
      return unmasked(node.inputs[own]);
    };
    if (const Node* sum = made(x, Operation::Add)) {
      const size_t own = is_product(sum->inputs[1]) ? 1 : 0;
      return take(*sum, own, {sum->inputs[1 - own]});
    }
    const Node* choice = made(x, Operation::Select);
    for (size_t own = 1; choice != nullptr && own <= 2; ++own) {
      const Value other = choice->inputs[3 - own];
      const double fill = widened_number_in(other).value_or(0);
      if (fill < highest_fill_) return take(*choice, own, {other, choice->inputs[0], own == 2, fill});
    }
    return x;
  }

  /// cap * tanh(factor * s) has the scale cap * factor.
  Value uncapped(Value x) {
    x = unscaled(x);
    const Node* squashed = made(x, Operation::Tanh);
    if (squashed == nullptr) return x;
    found_.cap = found_.scale;
    found_.nodes.push_back(squashed);
    return unscaled(squashed->inputs[0]);
  }

  Value uncast(Value x) {
    const auto cast = match<Cast>(x);
    if (!cast || !is_private_(x) || !is_float(cast[0].dtype()) || !is_float(x.dtype())) return x;
    // Rounding to a float of 8 bits is quantisation, which the model means.
    if (bits_of(x.dtype()) < 16) return x;
    found_.rounds = true;
    found_.nodes.push_back(cast.node);
    return uncast(cast[0]);
  }

  /// Moves positive constant factors into the scale.
  Value unscaled(Value x, bool skips_casts = true) {
    if (skips_casts) x = uncast(x);
    const Node* quotient = made(x, Operation::Div);
    const Node* node = quotient != nullptr ? quotient : made(x, Operation::Mul);
    if (node == nullptr) return x;
    const size_t own = quotient == nullptr && widened_number_in(node->inputs[0]) ? 1 : 0;
    const double number = widened_number_in(node->inputs[1 - own]).value_or(0);
    if (!(number > 0 && std::isfinite(number)) || node->inputs[own].rank() != x.rank()) return x;
    found_.scale *= quotient != nullptr ? 1 / number : number;
    found_.nodes.push_back(node);
    return unscaled(node->inputs[own], skips_casts);
  }

  /// From select(p != p, 0, p) to p.
  Value without_nan_guard(Value x) {
    const Node* choice = made(x, Operation::Select);
    const Node* test = choice == nullptr ? nullptr : made(choice->inputs[0], Operation::NotEqual);
    if (test == nullptr || widened_number_in(choice->inputs[1]) != 0.0) return x;
    const Value p = choice->inputs[2];
    if (test->inputs != Values{p, p} || p.uses() != 3 || p.rank() != x.rank()) return x;
    found_.nodes.insert(found_.nodes.end(), {choice, test});
    found_.zeroes_blind_queries = true;
    return p;
  }

  /// PyTorch transposes the keys with their batch and heads as one axis.
  Value keys_in(Value columns) {
    const auto split = match<Reshape>(columns);
    const auto turn = match<Transpose>(split[0]);
    const auto merge = match<Reshape>(turn[0]);
    const Shape rows = permuted(columns.shape(), {0, 1, 3, 2});
    found_.has_transposed_keys = !merge || turn->permutation != Axes{0, 2, 1} || !same(merge[0].shape(), rows) ||
                                 !same({turn[0].dim(1), turn[0].dim(2)}, {rows[2], rows[3]});
    return found_.has_transposed_keys ? columns : merge[0];
  }

  FunctionRef<bool(Value)> is_private_;
  double highest_fill_;
  WrittenOutAttention found_;
};

}  // namespace

std::optional<WrittenOutAttention> WrittenOutAttention::until(const Node& mix, FunctionRef<bool(Value)> is_private,
                                                              double highest_fill) {
  return multiplies_each_head(&mix) ? AttentionWalk(is_private, highest_fill).until(mix) : std::nullopt;
}

}  // namespace ferrule::ops
