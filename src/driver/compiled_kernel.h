#pragma once

#include <memory>

#include "driver/options.h"
#include "runtime/executable.h"

namespace ferrule::driver {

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
