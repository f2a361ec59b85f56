#include "plugin_api/versions.h"

#include "cache/digest.h"
#include "ffi/plugin.h"
#include "plugin_api/plugins.h"

namespace ferrule::plugin_api {
namespace {

struct Versioned {
  ffi::Function function;
  std::string version;

  static FerruleStatus call(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
    return ferrule_call(static_cast<Versioned*>(state)->function.value().raw(), arguments, count, result);
  }
};

}  // namespace

ffi::Function with_version(ffi::Function function, std::optional<std::string> version) {
  if (!version) return function;
  return {Versioned::call, new Versioned{std::move(function), std::move(*version)},
          [](void* state) { delete static_cast<Versioned*>(state); }};
}

std::optional<std::string> version_of(const ffi::Function& function) {
  const auto [callback, state] = ffi::parts_of(function);
  if (callback == Versioned::call) return static_cast<const Versioned*>(state)->version;
  const std::shared_ptr<const MappedFile> file = ffi::plugin_file_with(callback);
  if (!file) return std::nullopt;
  return cache::Digest().add_file(*file).text();
}

std::optional<std::string> extensions_digest(const ffi::Registry& registry, const ffi::Registry& builtins) {
  cache::Digest digest;
  digest.add(placed_passes(registry));
  for (const std::string& name : registry.names()) {
    if (!name.starts_with("pass.") && !name.starts_with("op.") && !name.starts_with("importer.")) continue;
    const ffi::Function function = registry.find(name);
    if (!function) return std::nullopt;
    const ffi::Function builtin = builtins.find(name);
    const bool is_builtin = builtin && builtin.value().raw().as.object == function.value().raw().as.object;
    const std::optional<std::string> version = is_builtin ? name : version_of(function);
    if (!version) return std::nullopt;
    digest.add(name, is_builtin, version);
  }
  return digest.text();
}

}  // namespace ferrule::plugin_api
