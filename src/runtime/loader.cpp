#include "runtime/loader.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "base/error.h"

namespace ferrule::runtime {

LoadedCode::LoadedCode(std::string_view image) : file_(memfd_create("ferrule-model", MFD_CLOEXEC)) {
  if (!file_) throw resource_error("cannot make room for the model's code: {}", system_failure());
  while (!image.empty()) {
    const ssize_t written = ::write(file_.number(), image.data(), image.size());
    if (written < 0) throw resource_error("cannot make room for the model's code: {}", system_failure());
    image.remove_prefix(written);
  }
  library_ = dlopen(fmt::format("/proc/self/fd/{}", file_.number()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) throw resource_error("cannot load the model's code: {}", dlerror());
  entry_ = reinterpret_cast<abi::Entry>(dlsym(library_, std::string(abi::entry_name).c_str()));
  if (entry_ == nullptr) {
    dlclose(library_);
    throw model_error("the model's code has no function named {}", abi::entry_name);
  }
}

LoadedCode::~LoadedCode() { dlclose(library_); }

}  // namespace ferrule::runtime
