#include "codegen/codegen.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "codegen/library.h"

namespace ferrule::codegen {
namespace {

/// Beside the executable or shared library that holds this code.
std::filesystem::path library_path() {
  Dl_info info;
  link_map* holder = nullptr;
  dladdr1(reinterpret_cast<void*>(&library_path), &info, reinterpret_cast<void**>(&holder), RTLD_DL_LINKMAP);
  const bool is_executable = holder->l_name[0] == '\0';
  std::error_code ignored;  // A path that cannot be resolved fails to load, and is reported then.
  const auto binary = std::filesystem::canonical(is_executable ? "/proc/self/exe" : holder->l_name, ignored);
  return binary.parent_path() / "libferrule_codegen.so";
}

auto* load_generator() {
  void* library = dlopen(library_path().c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* generator = library == nullptr ? nullptr : dlsym(library, "ferrule_generate_code");
  if (generator == nullptr) {
    throw resource_error("cannot load the code generator: {}", dlerror())
        .with_help("reinstall Ferrule, or load a .frl file that was compiled elsewhere");
  }
  return reinterpret_cast<decltype(&ferrule_generate_code)>(generator);
}

auto* generator() {
  static auto* const loaded = load_generator();
  return loaded;
}

}  // namespace

std::string compile(const loop::Module& module, const Target& target, const Options& options) {
  std::string result;
  generator()(module, target, options, result);
  return result;
}

void load() { generator(); }

}  // namespace ferrule::codegen
