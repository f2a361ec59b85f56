#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "importers/onnx/node_context.h"

namespace ferrule::onnx {

/// What a converter returns: one value or item, or a list. Outputs that the node does not have may be left out.
struct Outputs {
  Items items;

  Outputs(Value one) : items{one} {}
  Outputs(Item one) : items{std::move(one)} {}
  Outputs(const Values& many) : items(many.begin(), many.end()) {}
  Outputs(Items many) : items(std::move(many)) {}
};

using Converter = std::function<Outputs(const NodeContext&)>;

/// A converter serves from its first opset until that of the next one with the same name.
class ConverterTable {
 public:
  /// Domain, then name.
  using Key = std::pair<std::string, std::string>;
  using Versions = std::map<int64_t, Converter>;

  void add(const char* name, int64_t first_opset, Converter converter) {
    add("", name, first_opset, std::move(converter));
  }
  void add(const char* domain, const char* name, int64_t first_opset, Converter converter);

  /// Null if there is none.
  const Converter* find(const std::string& domain, const std::string& name, int64_t opset) const;
  const std::map<Key, Versions>& all() const { return converters_; }

 private:
  std::map<Key, Versions> converters_;
};

/// Those of every file in operators/.
const ConverterTable& builtin_converters();

/// Throws one error that lists every operator with no converter, those in subgraphs and functions included. Also
/// refuses opsets that are too new, and functions that cannot be inlined.
void check_support(const Model& model, const ImportOptions& options);

}  // namespace ferrule::onnx
