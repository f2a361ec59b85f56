// The operators of ai.onnx.ml that take or give maps.

#include <algorithm>

#include "importers/common/handles.h"
#include "importers/common/idioms.h"
#include "importers/onnx/operators/ml_common.h"
#include "importers/onnx/operators/strings.h"
#include "importers/onnx/operators/vocabulary.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/library.h"

namespace ferrule::onnx {
namespace {

/// The last position of each distinct key, in the order of the keys. ONNX Runtime's maps are sorted too.
std::vector<int64_t> sorted_positions(const Tensor& keys) {
  std::vector<int64_t> order = Vocabulary(keys).own_positions();
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return keys.dtype() == DType::String ? keys.string_at(a) < keys.string_at(b)
                                         : keys.get<int64_t>(a) < keys.get<int64_t>(b);
  });
  order.erase(std::unique(order.begin(), order.end()), order.end());
  return order;
}

Item convert_zip_map(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Tensor labels = strings_or_integers(node, "classlabels_strings", "classlabels_int64s");
  Value rows = feature_rows(node.input(0));
  rows = ops::with_shape(rows, {rows.dim(0), labels.size()}, "the input");
  const std::vector<int64_t> order = sorted_positions(labels);
  if (std::ssize(order) < labels.size() || !std::ranges::is_sorted(order)) {
    rows = ops::gather(rows, ops::constant(graph, Tensor::of_integers(order)), 1);
  }
  return maps_of_rows(ops::constant(graph, picked(labels, order)), rows);
}

/// A vector with each value at its place, and `filler` elsewhere. It has one more element, for the values to drop.
Value placed(Value values, Value places, int64_t count, Value filler) {
  return ops::scatter(ops::broadcast(filler, {count + 1}), places, values, 0);
}

Value convert_dict_vectorizer(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const auto [keys, values] = keys_and_values(node.item(0));
  const Vocabulary vocabulary(strings_or_integers(node, "string_vocabulary", "int64_vocabulary"));
  const Value row = placed(values, vocabulary.positions_of(keys), vocabulary.size(), zero_of(graph, values.dtype()));
  const Value columns = ops::constant(graph, Tensor::of_integers(vocabulary.own_positions()));
  return ops::unsqueeze(ops::gather(row, columns, 0), {0});
}

Value cast_map_values(Value values, DType to) {
  if (values.dtype() == DType::String) return cast_strings(values, to);
  if (to != DType::String) return ops::cast(values, to);
  return ops::call_library(values.builder(), "library.string.format_fixed", {values}, {}, {to, values.shape()});
}

Value convert_cast_map(const NodeContext& node) {
  const auto [keys, given] = keys_and_values(node.item(0));
  if (keys.dtype() != DType::I64) throw model_error("it needs int64 keys, not {}", long_name_of(keys.dtype()));
  const std::string name = node.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType to = name == "TO_FLOAT" ? DType::F32 : name == "TO_STRING" ? DType::String : DType::I64;
  const Value values = cast_map_values(given, to);
  if (node.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE") {
    return ops::unsqueeze(ops::gather(values, idioms::top_k(keys, keys.dim(0), 0, false).back(), 0), {0});
  }
  const int64_t count = node.integer("max_map", 1);
  if (count <= 0 || count > INT32_MAX) throw model_error("max_map must be from 1 to {}", INT32_MAX);
  const Value places = check_positions(ops::min(keys, static_cast<double>(count)), count + 1);
  // This odd text is what ONNX Runtime gives for a missing string.
  const Value filler =
      to == DType::String ? ops::constant(node.graph(), Tensor::of_strings({}, {"0.f"})) : zero_of(node.graph(), to);
  return ops::unsqueeze(ops::slice_axis(placed(values, places, count, filler), 0, 0, count), {0});
}

}  // namespace

void add_ml_map_converters(ConverterTable& table) {
  table.add(ml_domain, "CastMap", 1, convert_cast_map);
  table.add(ml_domain, "DictVectorizer", 1, convert_dict_vectorizer);
  table.add(ml_domain, "ZipMap", 1, convert_zip_map);
}

}  // namespace ferrule::onnx
