#pragma once

#include "arguments/array_files.h"
#include "cli/model_flags.h"

namespace ferrule::cli {

/// What the command line says of a run's inputs.
struct GivenInputs {
  bool are_given = false;          ///< A file may hold no arrays.
  std::filesystem::path data_set;  ///< Of an ONNX test folder. It takes the model's ports to read it.
  NamedTensors arrays;
};

/// The data sets of the ONNX test folder that an argument names. None if it names a file.
std::vector<std::filesystem::path> data_sets_named_by(const std::string& argument);

/// The option -i, which names the files that inputs come from.
struct InputFlags {
  std::vector<std::string> files;

  void declare(Command& command);
  /// Without -i, a model that is given as an ONNX test folder has its own.
  GivenInputs read(const ModelFlags& model) const;
};

/// A value for each of the model's inputs. With none given it makes samples, and says so.
std::vector<ffi::Any> arrange_inputs(const std::vector<runtime::Port>& ports, const GivenInputs& given,
                                     const driver::Options& options);

/// Makes the sizes of `inputs` the typical ones, and returns whether any was not.
bool make_typical(driver::Options& options, std::span<const runtime::Port> ports, std::span<const ffi::Any> inputs);

/// "float32[1, 3]"
std::string type_text(const Tensor& tensor);

}  // namespace ferrule::cli
