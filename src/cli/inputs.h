#pragma once

#include "cli/model_flags.h"
#include "cli/npz.h"

namespace ferrule::cli {

/// The option -i, which names the files that inputs come from.
struct InputFlags {
  std::vector<std::string> files;

  void declare(Command& command);
  NamedTensors read() const;
};

/// A value for each of the model's inputs. With none given it makes samples, and says so.
std::vector<ffi::Any> arrange_inputs(const std::vector<runtime::Port>& ports, const NamedTensors& given,
                                     const driver::Options& options);

/// Makes the sizes of `inputs` the typical ones, and returns whether any was not.
bool make_typical(driver::Options& options, std::span<const runtime::Port> ports, std::span<const ffi::Any> inputs);

/// The items of a sequence are named "y.0", "y.1" and so on. An empty optional gives nothing.
void add_tensors(NamedTensors& tensors, const std::string& name, const ffi::Any& value);

/// "float32[1, 3]"
std::string type_text(const Tensor& tensor);

}  // namespace ferrule::cli
