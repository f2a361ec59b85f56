#include "os/shared_library.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <fstream>
#include <memory>

namespace ferrule {
namespace {

link_map* link_map_of(const void* address) {
  Dl_info ignored;
  void* map = nullptr;
  ::dladdr1(address, &ignored, &map, RTLD_DL_LINKMAP);
  return static_cast<link_map*>(map);
}

}  // namespace

SharedLibrary SharedLibrary::open(const std::filesystem::path& path, Binding binding) {
  SharedLibrary library;
  library.handle_ = ::dlopen(path.c_str(), (binding == Binding::Now ? RTLD_NOW : RTLD_LAZY) | RTLD_LOCAL);
  return library;
}

SharedLibrary SharedLibrary::holding(const void* address) {
  SharedLibrary library;
  library.handle_ = link_map_of(address);  // In glibc, a library's link map is its handle.
  return library;
}

std::string SharedLibrary::failure() { return ::dlerror(); }

void SharedLibrary::publish(const void* address) {
  Dl_info holder;
  if (::dladdr(address, &holder) != 0) ::dlopen(holder.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

void SharedLibrary::close() { ::dlclose(handle_); }

void* SharedLibrary::address_of(const char* name) const { return *this ? ::dlsym(handle_, name) : nullptr; }

std::filesystem::path binary_folder() {
  const link_map* holder = link_map_of(reinterpret_cast<void*>(&binary_folder));
  const bool is_executable = holder->l_name[0] == '\0';
  std::error_code ignored;  // A path that cannot be resolved fails to load, and is reported then.
  return std::filesystem::canonical(is_executable ? "/proc/self/exe" : holder->l_name, ignored).parent_path();
}

std::string readable_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(::abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : type.name();
}

std::vector<std::string> command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

}  // namespace ferrule
