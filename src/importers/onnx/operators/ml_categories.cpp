// The operators that encode categories.

#include <algorithm>
#include <numeric>

#include "graph/match.h"
#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/operators/vocabulary.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

/// The "keys" or "values", from whichever attribute has them.
Tensor label_list(const NodeContext& node, const std::string& role) {
  if (node.has(role + "_tensor")) {
    const Tensor tensor = node.tensor(role + "_tensor");
    return tensor.reshaped({tensor.size()});
  }
  if (node.has(role + "_strings")) return string_attribute(node, role + "_strings");
  if (node.has(role + "_floats")) return float_attribute(node, role + "_floats");
  if (node.has(role + "_int64s")) return Tensor::of_integers(node.integers(role + "_int64s"));
  throw model_error("it has no {}", role);
}

Tensor default_label(const NodeContext& node, DType dtype) {
  if (node.has("default_tensor")) {
    Tensor label = node.tensor("default_tensor");
    if (label.dtype() != dtype || label.size() != 1)
      throw model_error("default_tensor must be one of its values' type");
    return label;
  }
  if (dtype == DType::String) return Tensor::of_strings({1}, {node.text("default_string", "_Unused")});
  return Tensor::filled({1}, is_float(dtype) ? Scalar::of_real(dtype, node.real("default_float", -0.0))
                                             : Scalar::of_integer(dtype, node.integer("default_int64", -1)));
}

/// As `Vocabulary::positions_of`, except that a NaN is not found, even if it has been cast to an integer. Exporters
/// cast a column of floats so, and a missing value must not fall into the category 0.
Value positions_unless_nan(const Vocabulary& vocabulary, Value x) {
  const Value found = vocabulary.positions_of(x);
  while (is_integer(x.dtype()) && match<ops::Cast>(x)) x = match<ops::Cast>(x)[0];
  return is_float(x.dtype()) ? ops::select(is_nan(x), static_cast<double>(vocabulary.size()), found) : found;
}

/// The value of each element's key, or else the default.
Value translated(const NodeContext& node, const Tensor& keys, const Tensor& values) {
  if (keys.size() != values.size()) throw model_error("it has {} keys and {} values", keys.size(), values.size());
  const Tensor fallback = default_label(node, values.dtype());
  const Tensor table = Tensor::allocate(values.dtype(), {values.size() + 1});
  std::copy_n(fallback.data(), fallback.bytes(), std::copy_n(values.data(), values.bytes(), table.mutable_data()));
  const Value x = node.input(0);
  const Vocabulary vocabulary(keys);
  // In ONNX Runtime, a NaN matches no key until version 4.
  const bool may_match_nan = is_float(x.dtype()) && node.opset() >= 4;
  const Value found = may_match_nan ? vocabulary.positions_of(x) : positions_unless_nan(vocabulary, x);
  return ops::gather(ops::constant(node.graph(), table.copy()), found, 0);
}

/// The input's type gives the direction.
Value translated_either_way(const NodeContext& node, const Tensor& strings, const Tensor& integers) {
  return node.input(0).dtype() == DType::String ? translated(node, strings, integers)
                                                : translated(node, integers, strings);
}

Value convert_first_label_encoder(const NodeContext& node) {
  const Tensor classes = string_attribute(node, "classes_strings");
  std::vector<int64_t> numbers(classes.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return translated_either_way(node, classes, Tensor::of_integers(numbers));
}

Value convert_label_encoder(const NodeContext& node) {
  return translated(node, label_list(node, "keys"), label_list(node, "values"));
}

Value convert_category_mapper(const NodeContext& node) {
  return translated_either_way(node, string_attribute(node, "cats_strings"),
                               Tensor::of_integers(node.integers("cats_int64s")));
}

Value convert_one_hot_encoder(const NodeContext& node) {
  const Value x = node.input(0);
  const Vocabulary categories(strings_or_integers(node, "cats_strings", "cats_int64s"));
  Value found = positions_unless_nan(categories, x.dtype() == DType::String ? x : ops::cast(x, DType::I64));
  if (!node.flag("zeros", true)) {
    const auto unknown = static_cast<double>(categories.size());
    const Value count = ops::reduce_sum(ops::cast(ops::equal(found, unknown), DType::I64), all_axes(x.rank()));
    const Dim strangers = ops::read_sizes(count).front();
    found = ops::require(found, strangers == 0, "{} of the elements are in no known category", {strangers});
  }
  return ops::cast(ops::equal(ops::unsqueeze(found, {x.rank()}), ops::iota(node.graph(), categories.size())),
                   DType::F32);
}

Value convert_murmur_hash(const NodeContext& node) {
  const Value hashes = ops::call_library(node.graph(), "library.murmur_hash", {node.input(0)},
                                         {node.integer("seed", 0)}, {DType::U32, node.input(0).shape()});
  return node.flag("positive", true) ? hashes : ops::bitcast(hashes, DType::I32);
}

}  // namespace

void add_ml_category_converters(ConverterTable& table) {
  table.add(ml_domain, "CategoryMapper", 1, convert_category_mapper);
  table.add(ml_domain, "LabelEncoder", 1, convert_first_label_encoder);
  table.add(ml_domain, "LabelEncoder", 2, convert_label_encoder);
  table.add(ml_domain, "OneHotEncoder", 1, convert_one_hot_encoder);
  table.add("com.microsoft", "MurmurHash3", 1, convert_murmur_hash);
}

}  // namespace ferrule::onnx
