#include "schedule/cpu/trees/forest.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/trees.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using SourceSplit = ops::TreeEnsemble::Split;

/// Reading a feature out of order costs about as much as reading this many in order.
constexpr int64_t gather_penalty = 4;

uint64_t sign_bit_of(DType dtype) { return uint64_t{1} << (bits_of(dtype) - 1); }

/// Keys count up and down from the middle of their range, so 0 and -0 have the same. A threshold of NaN lies between
/// the lowest key and those of all numbers.
uint64_t threshold_key(Scalar threshold) {
  if (std::isnan(threshold.real())) return 1;
  const uint64_t sign = sign_bit_of(threshold.dtype());
  const uint64_t magnitude = threshold.bits() & (sign - 1);
  return (threshold.bits() & sign) != 0 ? sign - magnitude : sign + magnitude;
}

/// The same as an expression, for what is not NaN.
Expr key_of(const Expr& x, DType key_dtype) {
  const Expr sign = Scalar::from_bits(key_dtype, sign_bit_of(key_dtype));
  const Expr bits = loop::bitcast(key_dtype, x);
  return loop::select(bits < sign, bits | sign, -bits);
}

KeyColumns columns_for(const std::vector<SourceSplit>& splits) {
  KeyColumns columns;
  for (const bool is_high : {false, true}) {
    const auto uses_copy = [&](const SourceSplit& split) { return (split.sends_nan_right != 0) == is_high; };
    if (std::ranges::any_of(splits, uses_copy)) columns.copies.push_back(is_high);
  }
  std::vector<int32_t>& features = columns.features;
  std::ranges::transform(splits, std::back_inserter(features), &SourceSplit::feature);
  std::ranges::sort(features);
  features.erase(std::unique(features.begin(), features.end()), features.end());
  if (!features.empty() && features.back() < gather_penalty * std::ssize(features)) {
    features.resize(features.back() + 1);
    std::iota(features.begin(), features.end(), 0);
  }
  return columns;
}

int32_t column_of(const KeyColumns& columns, const SourceSplit& split) {
  const int64_t copy = split.sends_nan_right != 0 ? std::ssize(columns.copies) - 1 : 0;
  const int64_t place = std::ranges::lower_bound(columns.features, split.feature) - columns.features.begin();
  return static_cast<int32_t>(1 + copy * std::ssize(columns.features) + place);
}

template <typename T>
std::vector<T> elements_of(const Tensor& table) {
  std::vector<T> elements(table.bytes() / sizeof(T));
  for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = table.get<T>(i);
  return elements;
}

}  // namespace

std::optional<Forest> Forest::of(const Node& node) {
  const auto* op = node.op.as<ops::TreeEnsemble>();
  const auto is_constant = [](Value table) { return static_cast<bool>(table.constant()); };
  if (op == nullptr || !std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant)) return std::nullopt;
  const Tensor& roots = node.inputs[1].constant();
  const auto splits = elements_of<SourceSplit>(node.inputs[2].constant());
  const Tensor& thresholds = node.inputs[3].constant();
  const Tensor& leaves = node.inputs[4].constant();

  const auto is_below = [](int32_t index, int64_t end) { return index >= 0 && index < end; };
  const auto has_feature = [&](const SourceSplit& split) { return is_below(split.feature, op->features); };
  if (roots.size() == 0 || leaves.size() == 0 || !std::ranges::all_of(splits, has_feature)) return std::nullopt;
  Forest forest{op->combine, columns_for(splits), roots.shape()[0], elements_of<int32_t>(roots), {}, leaves};
  for (const SourceSplit& split : splits) {
    if (!is_below(split.left, forest.node_count()) || !is_below(split.right, forest.node_count())) return std::nullopt;
    const uint64_t threshold = threshold_key(thresholds.at(std::ssize(forest.splits)));
    forest.splits.push_back({threshold, column_of(forest.columns, split), split.left, split.right});
  }
  const auto is_node = [&](int32_t root) { return is_below(root, forest.node_count()); };
  return std::ranges::all_of(forest.roots, is_node) ? std::optional(std::move(forest)) : std::nullopt;
}

void write_keys(KernelWriter& kernel, const Forest& forest, const RowBlock& rows) {
  loop::Builder& code = kernel.code;
  const KeyColumns& columns = forest.columns;
  const int64_t count = std::ssize(columns.features);
  const Operand x = kernel.operand(kernel.stage.root().inputs.front());
  const Expr place = loop::index_variable("place", std::max<int64_t>(count, 1));
  const bool is_in_order = count == 0 || columns.features.back() == count - 1;
  const Expr feature =
      is_in_order ? place : loop::cast(DType::I64, table_of(kernel, DType::I32, columns.features)[place]);
  const Expr zero = loop::integer_constant(forest.key_dtype(), 0);

  code.repeat("row", rows.count, [&](const Expr& row) {
    const loop::Buffer keys = rows.keys.advanced(row * columns.count());
    code.store(keys, 0, zero);
    for_each_vector(code, 0, count, lanes_along(count, kernel.lanes()), [&](const Lanes& lanes) {
      const Expr values = code.let("values", vectorise(x({rows.first + row, feature}), {{}, place, lanes}));
      const Expr is_nan = values != values;  // NOLINT(misc-redundant-expression)
      for (int64_t copy = 0; copy < std::ssize(columns.copies); ++copy) {
        const Expr key = loop::select(is_nan, columns.copies[copy] ? ~zero : zero, key_of(values, keys.dtype));
        code.store(keys, lanes.positions(1 + copy * count), key, lanes.mask);
      }
    });
  });
}

}  // namespace ferrule::cpu
