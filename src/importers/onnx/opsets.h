#pragma once

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// The last version of a domain that Ferrule knows. Nothing for a domain whose operators do not change in meaning.
inline std::optional<int64_t> newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  if (domain == "ai.onnx.ml") return 5;
  return std::nullopt;
}

/// A domain that the file does not import is at its newest version, as in ONNX Runtime.
inline int64_t opset_of(const GraphNode& node, const Opsets& opsets) {
  const auto found = opsets.find(node.domain);
  return found == opsets.end() ? newest_opset(node.domain).value_or(1) : found->second;
}

}  // namespace ferrule::onnx
