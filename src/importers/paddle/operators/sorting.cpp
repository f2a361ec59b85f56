// Operators that put elements in order.
#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

Values convert_top_k(const NodeContext& node) {
  return idioms::top_k(node.input(), node.size("K k"), node.integer("axis", -1), node.flag("largest", true));
}

Values convert_argsort(const NodeContext& node) {
  const int64_t axis = node.integer("axis", -1);
  return idioms::top_k(node.input(), node.input().dim(axis), axis, node.flag("descending"));
}

Values convert_unique(const NodeContext& node) {
  const Value x = node.has("axis") ? node.input() : idioms::flattened(node.input());
  Values results = idioms::unique(x, node.integer("axis", 0), node.flag("is_sorted", true));
  for (size_t i = 1; i < results.size(); ++i) results[i] = ops::cast(results[i], node.dtype("dtype", DType::I64));
  return results;
}

}  // namespace

void add_sorting_converters(ConverterTable& table) {
  table.add("argsort", "X", "Out Indices", convert_argsort);
  table.add({"topk", "top_k top_k_v2"}, "X K", "Out Indices", convert_top_k);
  table.add("unique", "X", "Out Indices Index Counts", convert_unique);
}

}  // namespace ferrule::paddle
