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
std::vector<ffi::Any> arrange_inputs(const driver::Model& model, const NamedTensors& given,
                                     const driver::Options& options);

/// "float32[1, 3]"
std::string type_text(const Tensor& tensor);

}  // namespace ferrule::cli
