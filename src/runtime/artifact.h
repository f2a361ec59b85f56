#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "runtime/port.h"

namespace ferrule::runtime {

/// A node of the user's model.
struct SourceNode {
  std::string name;
  std::string op;
};

/// One kernel or library call of the entry function.
struct Step {
  std::string kind;
  std::vector<SourceNode> nodes;  ///< Those whose work it does.
};

/// What the runtime must know about a piece of generated code.
struct Description {
  std::vector<Port> inputs;  ///< In the order that the entry function takes them.
  std::vector<Port> outputs;
  std::vector<Step> steps;
};

/// A compiled program.
struct Artifact {
  std::string code;  ///< An ELF shared object that follows abi.h.
  Description description;
  std::vector<Tensor> weights;
};

}  // namespace ferrule::runtime
