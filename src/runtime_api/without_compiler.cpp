#include "ffi/plugin.h"
#include "os/fork.h"
#include "runtime/library/library.h"
#include "runtime_api/boundary.h"

// Only libferrule_runtime has this file.
namespace ferrule::c_interface {
namespace {

/// A plugin that served to compile a model also serves to run it. What it adds to the compiler has no use here.
ffi::Registry& with_plugin_interface(ffi::Registry& registry) {
  const ffi::Function ignore = ffi::Function::packed([](ffi::Arguments) { return ffi::Any(); });
  for (const std::string part : {"backend", "converter", "kernels", "op", "pass"}) {
    registry.add("plugin.add_" + part, ignore);
  }
  registry.add("plugin.load", ffi::load_plugin);
  return registry;
}

}  // namespace

ffi::Registry& registry() {
  const ForkDelay delay;
  static ffi::Registry& filled = with_plugin_interface(runtime::registry_with_library());
  return filled;
}

}  // namespace ferrule::c_interface
