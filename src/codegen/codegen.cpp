#include "codegen/codegen.h"

#include <dlfcn.h>

#include "base/binary_folder.h"
#include "codegen/library.h"

namespace ferrule::codegen {
namespace {

auto* load_generator() {
  void* library = dlopen((binary_folder() / "libferrule_codegen.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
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
