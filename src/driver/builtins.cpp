#include "driver/builtins.h"

#include "driver/pass_table.h"
#include "importers/importer.h"
#include "os/fork.h"
#include "plugin_api/plugins.h"
#include "plugin_api/versions.h"
#include "runtime/library/library.h"

namespace ferrule::driver {
namespace {

struct Registries {
  ffi::Registry builtins;  ///< Ferrule's own importers and passes, whatever has been replaced since.
  ffi::Registry& all = runtime::registry_with_library();

  Registries() {
    add_builtin_importers(builtins);
    std::vector<std::string> pipeline = register_passes(builtins);
    for (const std::string& name : builtins.names()) all.add(name, builtins.get(name));
    plugin_api::add_plugin_interface(all, std::move(pipeline));
  }
};

const Registries& registries() {
  const ForkDelay delay;
  static const auto* const made = new Registries();  // Never destroyed, as the process's registry is not.
  return *made;
}

}  // namespace

ffi::Registry& registry() { return registries().all; }

std::optional<std::string> extensions_digest() {
  return plugin_api::extensions_digest(registry(), registries().builtins);
}

}  // namespace ferrule::driver
