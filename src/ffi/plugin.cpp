#include "ffi/plugin.h"

#include <ferrule/plugin.h>

#include <filesystem>

#include "base/temporarily.h"
#include "ffi/registry.h"
#include "os/compile_mutex.h"
#include "os/fork.h"
#include "os/shared_library.h"

namespace ferrule::ffi {
namespace {

bool is_shared_library(std::string_view name) {
  return name.substr(0, name.find_last_not_of("0123456789.") + 1).ends_with(".so");
}

template <typename Signature>
Signature* entry_point(SharedLibrary library, const char* name) {
  if (auto* function = library.find<Signature>(name)) return function;
  throw input_error("it has no function {}", name).with_help("define it with FERRULE_PLUGIN from <ferrule/plugin.h>");
}

void start(SharedLibrary library) {
  const int32_t version = entry_point<int32_t()>(library, "ferrule_plugin_abi_version")();
  if (version < 1 || version > FERRULE_ABI_VERSION) {
    throw unsupported_error("it was built for ABI version {}, and this Ferrule has version {}", version,
                            FERRULE_ABI_VERSION)
        .with_help("upgrade Ferrule, or build the plugin with this Ferrule's headers");
  }
  using Start = FerruleStatus(FerruleValue*);
  const FerruleCallback call = [](void* function, const FerruleValue*, size_t, FerruleValue* result) {
    return reinterpret_cast<Start*>(function)(result);
  };
  Function(call, reinterpret_cast<void*>(entry_point<Start>(library, "ferrule_plugin_start")), nullptr).call();
}

/// A plugin that is rebuilt leaves the old code in the process, and the old file mapped here.
std::map<SharedLibrary, std::shared_ptr<const MappedFile>> plugin_files;
std::mutex plugin_files_mutex;

void remember_file(SharedLibrary library, const std::filesystem::path& path) {
  const ForkSafeLock lock(plugin_files_mutex);
  plugin_files.emplace(library, MappedFile::open(path));
}

/// What became of each library's start. One that is still starting has the `fork_generation` in which it began.
struct StartState {
  int unfinished_in = 0;
  std::optional<Error> failure;
};

void load_library(const std::filesystem::path& path) {
  // A start may wait for Python's lock, so forks cannot wait for it. It may also load another plugin.
  static CompileMutex mutex;
  static std::map<SharedLibrary, StartState> starts;
  thread_local bool is_nested = false;
  std::unique_lock lock(mutex, std::defer_lock);
  if (!is_nested) lock.lock();
  const Temporarily nested(is_nested, true);

  std::optional<ForkDelay> delay(std::in_place);
  // Python loads its extension modules privately, which would hide the C interface from plugins.
  SharedLibrary::publish(reinterpret_cast<void*>(&ferrule_retain));
  // Never closed, as its functions may be held anywhere. A bare name would be looked for among the system's libraries.
  const SharedLibrary library = SharedLibrary::open(std::filesystem::absolute(path));
  if (!library) throw input_error("{}", SharedLibrary::failure());
  const auto [entry, is_new] = starts.try_emplace(library, StartState{fork_generation()});
  delay.reset();

  StartState& state = entry->second;
  if (is_new) {
    try {
      remember_file(library, path);
      start(library);
    } catch (const Error& error) {
      state.failure = error;
    }
    state.unfinished_in = 0;
  }
  if (state.unfinished_in != 0 && state.unfinished_in != fork_generation()) {
    throw input_error("another thread was starting it when this process was forked")
        .with_help("load it before forking");
  }
  if (state.failure) throw Error(*state.failure);
}

}  // namespace

std::shared_ptr<const MappedFile> plugin_file_with(FerruleCallback code) {
  const SharedLibrary library = SharedLibrary::holding(reinterpret_cast<void*>(code));
  const ForkSafeLock lock(plugin_files_mutex);
  const auto found = plugin_files.find(library);
  return found == plugin_files.end() ? nullptr : found->second;
}

void load_plugin(const std::string& name) try {
  if (is_shared_library(name)) return load_library(name);
  const Function load_python = process_registry().find("python.load_plugin");
  if (!load_python) {
    throw input_error("it is not a shared library (.so), and this program has no Python in it")
        .with_help("for a Python plugin, use the Python package's command: python -m ferrule");
  }
  load_python.call(name);
} catch (const Error& error) {
  throw error.at(fmt::format("plugin \"{}\"", name));
}

}  // namespace ferrule::ffi
