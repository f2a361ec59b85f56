#include "arrays.h"
#include "bindings.h"
#include "cli/program.h"
#include "cli/roofline.h"
#include "device_array.h"

NB_MODULE(_core, module) {
  using namespace ferrule::python;
  // The process's registry outlives the interpreter, along with what its functions refer to.
  nb::set_leak_warnings(false);
  import_numpy();
  bind_errors();
  bind_device_array(module);
  bind_functions(module);
  bind_kernels(module);
  bind_options(module);
  bind_model(module);
  bind_pytorch(module);
  bind_stream(module);
  bind_session(module);
  // For the benchmark, which has already loaded a model for this target.
  module.def("measure_arithmetic_limit", [](const char* target, int threads) {
    return ferrule::cli::measure_arithmetic_limit(ferrule::target_named(target), threads);
  });
  module.def("run_program", [](const nb::list& words) {
    std::vector<const char*> arguments;
    for (const nb::handle word : words) arguments.push_back(nb::cast<nb::bytes>(word).c_str());
    const nb::gil_scoped_release no_gil;
    return ferrule::cli::run_program(static_cast<int>(arguments.size()), arguments.data());
  });
  module.attr("version") = FERRULE_VERSION;
}
