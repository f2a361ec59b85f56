#pragma once

#include <functional>

#include "ffi/registry.h"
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

/// A line of `ferrule list ops`.
struct SupportedOperator {
  std::string family;
  std::string name;
  std::string remark;
};

/// A file format. The registry holds `read` as "importer.<name>", and the rest beside it.
struct Importer {
  /// The order in which importers are probed.
  enum class Priority : uint8_t {
    Plugin,
    Sure,      ///< Its probe goes by a signature.
    Likely,    ///< Its probe goes by a name or a guess, so a file that is known to be something else is refused first.
    Fallback,  ///< The same, for a probe that accepts anything.
  };

  std::string name;
  Priority priority = Priority::Sure;
  bool reads_file_name = false;  ///< If so, the name is part of the cache's key.
  std::function<bool(const ModelSource&)> probe;
  ffi::Function read;  ///< ImportedModel(const ModelSource&, const ImportOptions&)

  // The rest may be null.
  /// The model's file that a path stands for, such as a folder. It returns any other path as it is.
  std::function<std::filesystem::path(const std::filesystem::path&)> locate;
  std::function<Survey(const ModelSource&, const ImportOptions&)> survey;
  std::function<std::vector<SupportedOperator>()> operators;

  void add_to(ffi::Registry& registry, ffi::Registry::IfPresent if_present = ffi::Registry::IfPresent::Fail) const;
};

Importer aten_importer();
Importer onnx_importer();
Importer paddle_importer();

void add_builtin_importers(ffi::Registry& registry);
/// In the order that they are probed.
std::vector<Importer> importers_in(const ffi::Registry& registry);
/// The first whose probe accepts the source. Throws for a file that is known to hold no model.
Importer importer_for(const ffi::Registry& registry, const ModelSource& source);
/// The operators of all the formats.
std::vector<SupportedOperator> supported_operators(const ffi::Registry& registry);

/// A model whose inputs and outputs are just as its program has them.
ImportedModel model_of(const Program& program);

}  // namespace ferrule
