#include "plugin_api/backends.h"

#include <algorithm>
#include <set>

#include "base/lists.h"
#include "base/near_matches.h"
#include "ffi/plugin.h"
#include "os/shared_library.h"

namespace ferrule::plugin_api {
namespace {

namespace fs = std::filesystem;

struct Shipped {
  std::string_view name;
  std::string_view how_to_install;
  Side side = Side::Host;  ///< Known here, so that "auto" does not load a large library in vain.
};

constexpr auto shipped = std::to_array<Shipped>({
    {"cudnn",
     "install cuDNN 9 and cuBLAS 13 (pip install nvidia-cudnn-cu13 nvidia-cublas, or the CUDA toolkit); to build the "
     "plugin in backends/cudnn, see docs/vendor-libraries.md",
     Side::Device},
    {"onednn",
     "install oneDNN 2.6 or later (on Debian: apt install libdnnl-dev), then build Ferrule again, or only the "
     "plugin in backends/onednn; see docs/vendor-libraries.md"},
    {"openvino", "pip install openvino, and use Python or the command python -m ferrule"},
});

std::vector<fs::path> folders() {
  std::vector<fs::path> all;
  const char* listed = std::getenv("FERRULE_BACKEND_PATH");
  for (const std::string& folder : split(listed == nullptr ? "" : listed, ':')) {
    if (!folder.empty()) all.emplace_back(folder);
  }
  all.push_back(binary_folder() / "backends");
  all.push_back(binary_folder().parent_path() / "lib/ferrule/backends");
  return all;
}

std::optional<fs::path> file_of(const std::string& name) {
  if (!is_backend_name(name) || name.starts_with('_')) return std::nullopt;
  for (const fs::path& folder : folders()) {
    for (const char* ending : {".so", ".py", "/__init__.py"}) {
      std::error_code ignored;
      if (fs::is_regular_file(folder / (name + ending), ignored)) return folder / (name + ending);
    }
  }
  return std::nullopt;
}

/// The error for a backend that is known of, but cannot be used.
Error unavailable(const std::string& name, std::string_view cause) {
  const auto* known = std::ranges::find(shipped, name, &Shipped::name);
  if (known == shipped.end()) return unsupported_error("the backend \"{}\" cannot be loaded: {}", name, cause);
  return unsupported_error("the backend \"{}\" is not installed: {}", name, cause.substr(0, cause.find("\n help: ")))
      .with_help(known->how_to_install);
}

void load_backend(const ffi::Registry& registry, const std::string& name) {
  const std::optional<fs::path> file = file_of(name);
  if (!file && std::ranges::count(shipped, name, &Shipped::name) > 0)
    throw unavailable(name, "its plugin was not found");
  if (!file) {
    throw input_error("there is no backend named \"{}\"{}", name, did_you_mean(name, backend_names(registry)))
        .with_help(
            "`ferrule list backends` names them all; load a plugin that registers it, or add its folder to "
            "FERRULE_BACKEND_PATH");
  }
  try {
    ffi::load_plugin(file->string());
  } catch (const Error& error) {
    throw error.kind() == ErrorKind::Cancelled ? error : unavailable(name, error.what());
  }
}

}  // namespace

bridges::Backend backend_named(const ffi::Registry& registry, const std::string& name) {
  if (auto backend = registered_backend(registry, name)) return *std::move(backend);
  load_backend(registry, name);
  if (auto backend = registered_backend(registry, name)) return *std::move(backend);
  throw unsupported_error("the plugin of the backend \"{}\" is loaded, but no backend has that name", name);
}

std::vector<std::string> backend_names(const ffi::Registry& registry) {
  std::set<std::string> names;
  for (const std::string& name : registry.names(backend_prefix)) names.insert(name);
  for (const Shipped& backend : shipped) names.emplace(backend.name);
  for (const fs::path& folder : folders()) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      if (file_of(entry.path().stem())) names.insert(entry.path().stem());
    }
  }
  return {names.begin(), names.end()};
}

std::vector<bridges::Backend> installed_backends(const ffi::Registry& registry, Side side) {
  std::vector<bridges::Backend> backends;
  for (const std::string& name : backend_names(registry)) {
    const auto* known = std::ranges::find(shipped, name, &Shipped::name);
    if (known != shipped.end() && known->side != side && !registered_backend(registry, name)) continue;
    try {
      bridges::Backend backend = backend_named(registry, name);
      if (backend.side() == side) backends.push_back(std::move(backend));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Cancelled) throw;
    }
  }
  return backends;
}

}  // namespace ferrule::plugin_api
