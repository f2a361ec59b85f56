#include "codegen/codegen.h"

#include <dlfcn.h>

#include "base/binary_folder.h"
#include "base/cancellation.h"
#include "base/fork.h"
#include "codegen/library.h"

namespace ferrule::codegen {
namespace {

struct Library {
  decltype(&ferrule_generate_code) generate_code;
  decltype(&ferrule_generate_ptx) generate_ptx;
};

void delaying_forks(FunctionRef<void()> work) {
  const ForkDelay delay;
  work();
}

constexpr Host host{cancellation_point, delaying_forks};

Library load_library() {
  void* handle = dlopen((binary_folder() / "libferrule_codegen.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
  const auto find = [&](const char* name) {
    if (void* function = handle == nullptr ? nullptr : dlsym(handle, name)) return function;
    throw resource_error("cannot load the code generator: {}", dlerror())
        .with_help("reinstall Ferrule, or load a .frl file that was compiled elsewhere");
  };
  return {reinterpret_cast<decltype(&ferrule_generate_code)>(find("ferrule_generate_code")),
          reinterpret_cast<decltype(&ferrule_generate_ptx)>(find("ferrule_generate_ptx"))};
}

const Library& library() {
  const ForkDelay delay;
  static const Library loaded = load_library();
  return loaded;
}

}  // namespace

std::string compile(const loop::Module& module, const Target& target, const Options& options) {
  std::string result;
  library().generate_code(module, target, options, host, result);
  return result;
}

std::vector<std::string> compile_for_gpu(std::span<const loop::Function> kernels, const Target& target,
                                         const Options& options) {
  std::vector<std::string> result;
  library().generate_ptx(kernels, target, options, host, result);
  return result;
}

void load() { library(); }

}  // namespace ferrule::codegen
