#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/panel_shape.h"
#include "base/tensor.h"
#include "ffi/function.h"
#include "runtime/abi.h"
#include "runtime/guard.h"
#include "target/target.h"

namespace ferrule::runtime {

/// A node of the user's model.
struct SourceNode {
  std::string name;
  std::string op;
  std::string backend = "native";
  std::string reason;  ///< Why the backends that were asked for did not take it.
};

/// One kernel or library call of the entry function.
struct Step {
  std::string kind;        ///< Empty for a step that runs no kernel.
  std::vector<int> nodes;  ///< Those whose work it does, as places in `Description::nodes`.
  // At the typical sizes.
  int64_t flops = 0;
  int64_t bytes = 0;
  std::string backend = "native";
};

/// An output that is an input with some rows added or replaced. Nothing else reads that input, so the two can be one
/// piece of memory.
struct StateUpdate {
  size_t input = 0;
  size_t output = 0;
  /// Along which rows are added. The memory may have spare ones there.
  std::optional<size_t> growing_axis;
};

/// A weight that is packed in panels. It may be held in another target's width until its code is loaded.
struct PanelWeight {
  size_t weight = 0;  ///< Its place in `Artifact::weights`.
  PanelShape held;
  size_t wanted_width = 0;
};

/// What the runtime must know about a piece of generated code. format/schema.h says how a file holds each field.
struct Description {
  std::vector<Port> inputs;
  std::vector<Guard> guards;
  std::vector<size_t> arguments;  ///< The inputs that the entry function takes, as places in `inputs`.
  std::vector<Port> outputs;
  std::vector<SourceNode> nodes;
  std::vector<Step> steps;
  std::vector<std::string> functions;  ///< The packed functions that the code calls.
  int64_t planned_bytes = 0;           ///< For the values between the steps, at the typical sizes.
  /// The places in `Artifact::weights` of those whose address the entry function expects to be on the device.
  std::vector<size_t> device_weights;
  std::vector<StateUpdate> updates;
  std::vector<PanelWeight> panels;
  bool skips_padding = false;
  std::string why_padding_is_computed;
};

/// A function that runs on a GPU.
struct DeviceKernel {
  std::string name;
  /// A module of its own. Each line of the loop IR that it was made from comes first, after "//| ".
  std::string ptx;
};

/// A compiled program.
struct Artifact {
  std::string code;  ///< An ELF shared object that follows abi.h.
  Description description;
  std::vector<Tensor> weights;
  /// Those of `Description::functions` that exist for this artifact alone, and so are in no registry.
  std::map<std::string, ffi::Function> own_functions;
  Target target;  ///< A file keeps only its name, triple and features.
  std::vector<DeviceKernel> device_kernels;
  /// How much of the table of services the code uses. An older runtime loads it if its own is as long.
  size_t services = abi::service_names.size();
};

}  // namespace ferrule::runtime
