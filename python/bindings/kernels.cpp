#include "driver/compiled_kernel.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "loop/printer.h"
#include "os/float_mode.h"
#include "script/script.h"
#include "stopping.h"

namespace ferrule::python {
namespace {

using driver::CompiledKernel;
using driver::KernelFile;

void run_kernel(const CompiledKernel& kernel, const nb::list& objects) {
  const DefaultFloatMode float_mode;  // Converting an argument may round it.
  std::vector<Tensor> arguments;
  for (const nb::handle object : objects) {
    const size_t place = arguments.size();
    const bool is_scalar = place < kernel.parameters().size() && !kernel.parameters()[place].is_buffer;
    arguments.push_back(
        tensor_from(object, is_scalar ? std::optional(kernel.parameters()[place].dtype) : std::nullopt));
  }
  const ReleasedGil no_gil;
  kernel.run(arguments);
}

void compile(CompiledKernel* place, const KernelFile& file, const std::optional<std::string>& name,
             std::optional<int> threads) {
  std::optional<CompiledKernel> kernel;
  work_interruptibly([&] { kernel.emplace(file, name, threads); });
  new (place) CompiledKernel(std::move(*kernel));
}

}  // namespace

void bind_kernels(nb::module_& module) {
  nb::class_<KernelFile>(module, "KernelFile")
      .def_prop_ro("name", [](const KernelFile& file) { return text_from(file.name); })
      .def_prop_ro("text", [](const KernelFile& file) { return text_from(file.text); })
      .def_static("from_file", [](const nb::bytes& path) { return plugin_api::read_kernel_file(bytes_from(path)); })
      .def_static("from_text", [](const nb::str& name, const nb::str& text) {
        return KernelFile{bytes_from(name), bytes_from(text)};
      });
  nb::class_<CompiledKernel>(module, "Kernel")
      .def("__init__", compile, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("name", [](const CompiledKernel& kernel) { return text_from(kernel.name()); })
      .def("parameters",
           [](const CompiledKernel& kernel) {
             nb::list rows;
             for (const auto& parameter : kernel.parameters())
               rows.append(nb::make_tuple(text_from(parameter.name), parameter.is_written));
             return rows;
           })
      .def("run", run_kernel);
  // For the tests of the printer.
  module.def("reprint_loops", [](const nb::str& text) {
    std::string printed;
    for (const loop::Function& function : script::read_loops(bytes_from(text)).functions)
      printed += loop::to_string(function) + "\n";
    return text_from(printed);
  });
}

}  // namespace ferrule::python
