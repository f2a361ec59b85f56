#include "arrays.h"
#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace ferrule::python;
  // The process's registry outlives the interpreter, along with what its functions refer to.
  nb::set_leak_warnings(false);
  import_numpy();
  bind_errors();
  bind_functions(module);
  bind_model(module);
  module.attr("version") = FERRULE_VERSION;
}
