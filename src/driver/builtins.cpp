#include "driver/builtins.h"

#include "driver/formats.h"
#include "driver/pipeline.h"
#include "driver/plugins/plugins.h"
#include "importers/onnx/import.h"
#include "importers/paddle/import.h"
#include "os/fork.h"
#include "runtime/library/library.h"

namespace ferrule::driver {
namespace {

ffi::Registry& with_builtins(ffi::Registry& registry) {
  for (const std::string& name : builtins().names()) registry.add(name, builtins().get(name));
  add_plugin_interface(registry);
  return registry;
}

ffi::Registry make_builtins() {
  ffi::Registry registry;
  onnx::add_importer(registry);
  paddle::add_importer(registry);
  registry.add("importer.text", import_text);
  passes::register_passes(registry, evaluate);
  return registry;
}

}  // namespace

const ffi::Registry& builtins() {
  const ForkDelay delay;
  static const auto* const made = new ffi::Registry(make_builtins());  // Never destroyed, as the registry is not.
  return *made;
}

ffi::Registry& registry() {
  const ForkDelay delay;
  static ffi::Registry& filled = with_builtins(runtime::registry_with_library());
  return filled;
}

}  // namespace ferrule::driver
