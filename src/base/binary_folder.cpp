#include "base/binary_folder.h"

#include <dlfcn.h>
#include <link.h>

namespace ferrule {

std::filesystem::path binary_folder() {
  Dl_info info;
  link_map* holder = nullptr;
  dladdr1(reinterpret_cast<void*>(&binary_folder), &info, reinterpret_cast<void**>(&holder), RTLD_DL_LINKMAP);
  const bool is_executable = holder->l_name[0] == '\0';
  std::error_code ignored;  // A path that cannot be resolved fails to load, and is reported then.
  return std::filesystem::canonical(is_executable ? "/proc/self/exe" : holder->l_name, ignored).parent_path();
}

}  // namespace ferrule
