#pragma once

#include <map>

#include "driver/options.h"
#include "importers/import.h"
#include "runtime/bundle.h"

namespace ferrule::cli {

/// What can be told of a model without running it.
struct Inspection {
  struct Weights {
    int64_t tensors = 0;
    int64_t elements = 0;
    int64_t bytes = 0;
  };
  /// A step of the compiled model. In a model that does not compile, each node is one.
  struct Box {
    int64_t step = -1;  ///< Its place in the artifact's description.
    std::string kind;
    std::vector<int> nodes;
    std::string backend = "native";
    int64_t flops = 0;
    int64_t bytes = 0;

    // A .frl file keeps none of these.
    std::string kernel;                ///< Its key in `scripts`. Steps with the same code share one.
    std::string result;                ///< The type of what it writes.
    std::vector<size_t> reads;         ///< Earlier boxes.
    std::vector<std::string> inputs;   ///< Those of the model that it reads.
    std::vector<std::string> outputs;  ///< Those of the model that it writes.
  };

  runtime::Signature signature;
  std::vector<runtime::SourceNode> nodes;
  std::vector<Box> boxes;
  std::map<std::string, std::string> scripts;
  std::map<DType, Weights> weights;  ///< As the model's file has them.

  std::optional<runtime::Artifact> artifact;
  std::vector<std::string> targets;
  /// Why there is no artifact.
  std::string obstacle;
  /// For each operator or type that Ferrule lacks, the nodes or ports that have it.
  std::map<std::string, std::vector<std::string>> unsupported;
};

/// For a model that has a program.
Inspection inspect_compiling(const ImportedModel& model, std::span<const runtime::Port> ports,
                             const driver::Options& options);
/// For one that cannot be compiled, or not yet.
Inspection inspect_file(const ModelSource& source, const driver::Options& options, std::string obstacle);
/// For a .frl file: its first variant, as this machine would run it if it can.
Inspection inspect_bundle(const runtime::Bundle& bundle);

/// For after its artifact has run, when a group may have fallen back from its backend to native code.
void update_placement(Inspection& inspection);

}  // namespace ferrule::cli
