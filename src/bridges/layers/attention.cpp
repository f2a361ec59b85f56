// Attention, as one node or as exporters write it out.
#include "ops/nn/attention.h"

#include <cmath>

#include "bridges/layers/operands.h"
#include "bridges/layers/operators.h"
#include "bridges/layers/patterns.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/written_out_attention.h"
#include "ops/reduction.h"

namespace ferrule::bridges {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Masks are often the lowest float32, which would round to -infinity and make NaN of a query that sees no key.
Value held_in_range(Value bias) {
  constexpr double lowest = -32768;
  return ops::select(ops::equal(bias, -infinity), bias, ops::max(bias, lowest));
}

struct Rebuild {
  double scale = 1;
  bool has_transposed_keys = false;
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

std::optional<Candidate> written_out_until(const Node& mix, SoleReader sole_reader) {
  const auto found = ops::WrittenOutAttention::until(mix, [&](Value x) { return sole_reader(x) != nullptr; });
  if (!found || found->rounds || found->cap > 0 || !same(found->scores_shape, found->weights_shape))
    return std::nullopt;
  const std::vector<ops::WrittenOutAttention::Mask>& masks = found->masks;
  if (masks.size() > 1 || (masks.size() == 1 && masks[0].condition)) return std::nullopt;
  const Value bias = masks.empty() ? Value() : masks[0].term;
  return Candidate{found->nodes, ops::present({found->queries, found->keys, found->values, bias}),
                   Rebuild{found->scale, found->has_transposed_keys, found->zeroes_blind_queries}};
}

}  // namespace

std::optional<Candidate> attention_until(const Node& node, SoleReader sole_reader) {
  const auto* attention = node.op.as<ops::Attention>();
  if (attention == nullptr) return written_out_until(node, sole_reader);
  if (attention->cap > 0 || attention->scale < 0) return std::nullopt;
  const int64_t features = node.inputs[0].dim(3).integer().value_or(0);
  if (features == 0) return std::nullopt;
  const double scale = attention->scale > 0 ? attention->scale : 1 / std::sqrt(static_cast<double>(features));
  return Candidate{{&node}, node.inputs, Rebuild{scale}};
}

}  // namespace ferrule::bridges
