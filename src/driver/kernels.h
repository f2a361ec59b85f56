#pragma once

#include <memory>

#include "driver/options.h"
#include "ffi/function.h"
#include "runtime/executable.h"

/// Users' kernels: as operators of a model, and on their own.
namespace ferrule::driver {

KernelFile read_kernel_file(const std::filesystem::path& path);

/// The operators that a script defines, by name, each as `ImportOptions::operators` describes.
std::map<std::string, ffi::Function> operators_in(const KernelFile& file);
/// Those of the option `kernels`, and under them those of the registry.
std::map<std::string, ffi::Any> custom_operators(const Options& options);

/// One kernel as native code for this machine. Any number of threads may run it at once.
class CompiledKernel {
 public:
  struct Parameter {
    std::string name;
    DType dtype;
    bool is_buffer;
    bool is_written;
    Tensor fallback;
  };

  /// The name is needed only if the file has several functions.
  CompiledKernel(const KernelFile& file, const std::optional<std::string>& name, std::optional<int> threads);

  const std::string& name() const { return name_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// Checks the arguments, and writes to those that the kernel writes to. A scalar is a tensor with no axes.
  void run(std::vector<Tensor> arguments) const;

 private:
  std::string name_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<runtime::Executable> executable_;
};

}  // namespace ferrule::driver
