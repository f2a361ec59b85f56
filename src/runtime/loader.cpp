#include "runtime/loader.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/fork.h"

namespace ferrule::runtime {
namespace {

Error no_room() { return resource_error("cannot make room for the model's code: {}", system_failure()); }

/// glibc hands out a library again when it is asked for the same path, and a descriptor's number is soon reused. So the
/// path also spells out the file's inode, which is its own while it is mapped: "./" for each 1 and "/" for each 0.
std::string unique_path_of(const Descriptor& file) {
  struct stat status = {};
  if (::fstat(file.number(), &status) != 0) throw no_room();
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = status.st_ino; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  return path + std::to_string(file.number());
}

}  // namespace

LoadedCode::LoadedCode(std::string_view image) {
  const ForkDelay delay;
  const Descriptor file(memfd_create("ferrule-model", MFD_CLOEXEC));
  if (!file) throw no_room();
  while (!image.empty()) {
    const ssize_t written = ::write(file.number(), image.data(), image.size());
    if (written < 0) throw no_room();
    image.remove_prefix(written);
  }
  library_ = dlopen(unique_path_of(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) throw resource_error("cannot load the model's code: {}", dlerror());
  entry_ = reinterpret_cast<abi::Entry>(dlsym(library_, std::string(abi::entry_name).c_str()));
  if (entry_ == nullptr) {
    dlclose(library_);
    throw model_error("the model's code has no function named {}", abi::entry_name);
  }
}

LoadedCode::~LoadedCode() {
  const ForkDelay delay;
  dlclose(library_);
}

}  // namespace ferrule::runtime
