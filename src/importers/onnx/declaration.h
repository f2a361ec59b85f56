#pragma once

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// What an ONNX file says of itself.
struct Declaration {
  std::string producer_name;
  std::string domain;
  std::string description;
  int64_t version = INT64_MAX;  ///< If the file has none, this is what ONNX Runtime gives.
  std::string graph_name;
  std::string graph_description;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// It is quick, since it skips the nodes and weights. It is empty for a file that is damaged or in another format.
Declaration read_declaration(std::string_view bytes);

}  // namespace ferrule::onnx
