#pragma once

#include "importers/import.h"

namespace ferrule {

/// What a file holds, found without converting it. It is all that can be told of a model that does not compile.
struct Survey {
  struct Node {
    std::string name;
    std::string op;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    bool is_supported = true;
  };

  ImportedModel model;      ///< It has no program.
  std::vector<Node> nodes;  ///< Those of subgraphs and functions too.
  std::vector<Tensor> weights;
  /// The inputs and outputs that Ferrule has no type for, each with what it is.
  std::vector<std::pair<std::string, std::string>> unsupported_ports;
};

namespace onnx {
Survey survey(const ModelSource& source, const ImportOptions& options);
}

namespace paddle {
Survey survey(const ModelSource& source);
}

}  // namespace ferrule
