#include "driver/offload_backends.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/binary_folder.h"
#include "base/near_matches.h"
#include "driver/builtins.h"
#include "driver/plugins/handles.h"
#include "ffi/plugin.h"
#include "importers/source.h"
#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule::driver {
namespace {

namespace fs = std::filesystem;
using bridges::Backend;
using ffi::Any;

const std::string prefix = "backend.";

struct Shipped {
  std::string_view name;
  std::string_view how_to_install;
};

constexpr auto shipped = std::to_array<Shipped>({
    {"onednn",
     "install oneDNN 2.6 or later (on Debian: apt install libdnnl-dev), then build Ferrule again, or only the plugin "
     "in "
     "backends/onednn; see docs/vendor-libraries.md"},
    {"openvino", "pip install openvino, and use Python or the command python -m ferrule"},
});

/// Converters may be added while another thread compiles, which therefore takes a copy.
struct RegisteredBackend {
  Backend backend;
  std::mutex mutex;
};

std::shared_ptr<RegisteredBackend> registered(const ffi::Registry& registry, const std::string& name) {
  const ffi::Function entry = registry.find(prefix + name);
  return entry ? entry.call<std::shared_ptr<RegisteredBackend>>() : nullptr;
}

/// A name is also a file's name, an item of a list on the command line, and the prefix of an option there.
bool is_valid_name(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !name.empty() && std::ranges::all_of(name, is_allowed) && name != "native" && name != "auto";
}

void add_backend(ffi::Registry& registry, const std::string& name, const std::string& version,
                 const ffi::Function& start, const ffi::Function& build, bool may_override) {
  if (!is_valid_name(name)) {
    throw input_error("a backend cannot be named \"{}\"", name)
        .with_help("use letters, digits, - and _, and neither \"native\" nor \"auto\"");
  }
  const auto start_network = [start](const bridges::Subgraph& group, const Backend::Settings& settings) {
    std::vector<SizeHandle> sizes;
    for (const Dim& size : group.sizes) sizes.push_back({size});
    std::vector<Any> options;
    for (const auto& [key, value] : settings.options) options.push_back(Any::list({key, value}));
    return start.call(group.program, sizes, settings.threads, options);
  };
  const auto entry = std::make_shared<RegisteredBackend>(Backend(name, version, start_network, build));
  using enum ffi::Registry::IfPresent;
  registry.add(prefix + name, [entry] { return entry; }, may_override ? Override : Fail);
}

void add_converter(const ffi::Registry& registry, const std::string& backend, const std::string& op,
                   const std::optional<std::string>& versions, const ffi::Function& converter) {
  const std::shared_ptr<RegisteredBackend> entry = registered(registry, backend);
  if (!entry) throw input_error("no backend named \"{}\" is registered", backend);
  try {
    builtin_op(op);
  } catch (const Error& error) {
    throw error.with_help("a converter is for a primitive or composite of `ferrule list ops`");
  }
  const auto convert = [converter](const Any& network, const Program& group, const Node& node) {
    const auto scope = std::make_shared<Scope>(Scope{.program = group, .info = &group.info()});
    return converter.call(network, NodeHandle{{scope, &node}});
  };
  const std::scoped_lock lock(entry->mutex);
  entry->backend.add_converter(op, versions.value_or(""), convert);
}

/// Whether the size's upper bound comes only from the limit that all sizes have.
bool is_unlimited(const Dim& size) {
  const int64_t usual_limit = SizeRange().max;
  loop::Substitution halved;
  for (const Dim& symbol : loop::variables_in(size)) {
    if (symbol->bounds.max < usual_limit) continue;
    halved.emplace_back(symbol, loop::size_variable("", {symbol->bounds.min, usual_limit / 2}));
  }
  return size->bounds.max >= loop::max_size || loop::substitute(size, halved)->bounds.max != size->bounds.max;
}

Any profile_of(const Dim& size, int64_t least) {
  if (size.dtype() != DType::I64) throw input_error("only an integer size has a profile");
  if (const std::optional<int64_t> fixed = size.integer()) return Any::list({*fixed, *fixed, *fixed});
  const int64_t min = std::max(size->bounds.min, least);
  const int64_t max = std::max(size->bounds.max, min);
  return Any::list({min, std::clamp(loop::estimate(size), min, max), is_unlimited(size) ? Any() : Any(max)});
}

Any profile(const Any& subject) {
  if (!holds<ValueHandle>(subject)) return profile_of(loop::simplify(size_from(subject)), INT64_MIN);
  std::vector<Any> axes;
  for (const Dim& size : ffi::unpack<ValueHandle>(subject).get().shape()) axes.push_back(profile_of(size, 0));
  return Any::list(std::move(axes));
}

std::vector<fs::path> folders() {
  std::vector<fs::path> all;
  const char* listed = std::getenv("FERRULE_BACKEND_PATH");
  std::istringstream list(listed == nullptr ? "" : listed);
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) all.emplace_back(folder);
  }
  all.push_back(binary_folder() / "backends");
  all.push_back(binary_folder().parent_path() / "lib/ferrule/backends");
  return all;
}

std::optional<fs::path> file_of(const std::string& name) {
  if (!is_valid_name(name) || name.starts_with('_')) return std::nullopt;
  for (const fs::path& folder : folders()) {
    for (const char* ending : {".so", ".py", "/__init__.py"}) {
      std::error_code ignored;
      if (fs::is_regular_file(folder / (name + ending), ignored)) return folder / (name + ending);
    }
  }
  return std::nullopt;
}

Error not_installed(const std::string& name, std::string_view cause) {
  const Error error =
      unsupported_error("the backend \"{}\" is not installed: {}", name, cause.substr(0, cause.find("\n help: ")));
  const auto* known = std::ranges::find(shipped, name, &Shipped::name);
  if (known != shipped.end()) return error.with_help(known->how_to_install);
  return unsupported_error("the backend \"{}\" cannot be loaded: {}", name, cause);
}

void load_backend(const std::string& name) {
  const std::optional<fs::path> file = file_of(name);
  if (!file && std::ranges::count(shipped, name, &Shipped::name) > 0)
    throw not_installed(name, "its plugin was not found");
  if (!file) {
    throw input_error("there is no backend named \"{}\"{}", name, did_you_mean(name, backend_names()))
        .with_help(
            "`ferrule list backends` names them all; load a plugin that registers it, or add its folder to "
            "FERRULE_BACKEND_PATH");
  }
  try {
    ffi::load_plugin(file->string());
  } catch (const Error& error) {
    throw error.kind() == ErrorKind::Cancelled ? error : not_installed(name, error.what());
  }
}

}  // namespace

void add_backend_functions(ffi::Registry& registry) {
  registry.add("plugin.add_backend",
               [&registry](const std::string& name, const std::string& version, const ffi::Function& start,
                           const ffi::Function& build,
                           bool may_override) { add_backend(registry, name, version, start, build, may_override); });
  registry.add(
      "plugin.add_converter",
      [&registry](const std::string& backend, const std::string& op, const std::optional<std::string>& versions,
                  const ffi::Function& converter) { add_converter(registry, backend, op, versions, converter); });
  registry.add("graph.profile", profile);
}

Backend backend_named(const std::string& name) {
  if (!registered(registry(), name)) load_backend(name);
  const std::shared_ptr<RegisteredBackend> entry = registered(registry(), name);
  if (!entry) throw unsupported_error("the plugin of the backend \"{}\" is loaded, but no backend has that name", name);
  const std::scoped_lock lock(entry->mutex);
  return entry->backend;
}

std::vector<std::string> backend_names() {
  std::set<std::string> names;
  for (const std::string& name : registry().names(prefix)) names.insert(name);
  for (const Shipped& backend : shipped) names.emplace(backend.name);
  for (const fs::path& folder : folders()) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      if (file_of(entry.path().stem())) names.insert(entry.path().stem());
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace ferrule::driver
