#include "codegen/codegen.h"

#include "codegen/library.h"
#include "os/cancellation.h"
#include "os/fork.h"
#include "os/shared_library.h"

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
  const auto file = SharedLibrary::open(binary_folder() / "libferrule_codegen.so", SharedLibrary::Binding::OnFirstCall);
  const auto find = [&](const char* name) {
    if (void* function = file.find(name)) return function;
    throw resource_error("cannot load the code generator: {}", SharedLibrary::failure())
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
