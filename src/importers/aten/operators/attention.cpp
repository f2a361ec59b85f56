#include "ops/nn/attention.h"

#include <cmath>

#include "importers/aten/operators/shared.h"
#include "ops/reduction.h"

namespace ferrule::aten {
namespace {

using namespace ops;

/// The axes ahead of the heads.
Shape batch_axes(Value x) { return idioms::sizes_between(x, 0, std::max<int64_t>(x.rank() - 3, 0)); }

/// As [batch, heads, positions, features], from any number of leading axes.
Value as_four_axes(Value x, const Shape& batch) {
  while (x.rank() < 3) x = unsqueeze(x, {0});
  const Shape last = idioms::sizes_between(x, x.rank() - 3, x.rank());
  return reshape(broadcast(x, joined({batch, last})), joined({{product(batch)}, last}));
}

Value convert_attention(Call node) {
  if (node.real("dropout_p", 0) > 0)
    throw unsupported_error("it drops weights at random").with_help("call model.eval() first");
  const DType dtype = node.result_dtype();
  Shape batch;
  int64_t rank = 0;
  for (const char* operand : {"query", "key", "value"}) {
    batch = broadcast_shape(batch, batch_axes(node.tensor(operand)));
    rank = std::max(rank, node.tensor(operand).rank());
  }
  Value queries = as_four_axes(node.tensor("query", dtype), batch);
  const Value keys = as_four_axes(node.tensor("key", dtype), batch);
  const Value values = as_four_axes(node.tensor("value", dtype), batch);
  if (queries.dim(1).is(1)) queries = broadcast(queries, {queries.dim(0), keys.dim(1), queries.dim(2), queries.dim(3)});
  // The composite takes a scale of 0 for the usual one.
  if (node.real("scale", 1) == 0) queries = queries * 0.0;

  AttentionBias bias(queries, keys);
  if (Value mask = node.optional_tensor("attn_mask")) {
    if (batch.size() > 1) mask = as_four_axes(mask, batch);
    mask.dtype() == DType::Bool ? bias.allow(mask) : bias.add(mask);
  }
  if (node.flag("is_causal")) bias.allow_band(size_value(node.graph(), int64_t{0}), /*back=*/-1, /*ahead=*/0);
  Value y = attention({node.real("scale", 0)}, queries, keys, values, bias.total());
  // A query that may see no key gives zeros.
  if (node.has("attn_mask")) y = select(equal(reduce_max(at_least_vector(bias.total()), {-1}), -INFINITY), 0.0, y);
  return reshape(y, joined({batch, idioms::sizes_between(y, rank < 3 ? 2 : 1, 4)}));
}

}  // namespace

void add_attention_converters(ConverterTable& table) {
  table.add("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", convert_attention);
}

}  // namespace ferrule::aten
