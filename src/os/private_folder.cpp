#include "os/private_folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace ferrule {
namespace {

/// Returns a descriptor, or -1. The folders that it has to make are private.
int open_folder(const std::filesystem::path& path) {
  std::filesystem::path above;
  for (const std::filesystem::path& part : path) ::mkdir((above /= part).c_str(), S_IRWXU);
  return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

}  // namespace

PrivateFolder::PrivateFolder(const std::filesystem::path& path, std::string_view role) : folder_(open_folder(path)) {
  struct stat status = {};
  if (!folder_ || ::fstat(folder_.number(), &status) != 0) {
    throw resource_error("cannot use {} \"{}\": {}", role, path.native(), system_failure());
  }
  if (status.st_uid != user_id() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw resource_error("{} \"{}\" is not used, since others can write to it", role, path.native())
        .with_help("remove it");
  }
}

bool PrivateFolder::can_take(int64_t bytes) const {
  // Writing past the process's own limit would raise a signal.
  rlimit file_size = {};
  if (::getrlimit(RLIMIT_FSIZE, &file_size) == 0 && std::cmp_greater(bytes, file_size.rlim_cur)) return false;
  const std::filesystem::path folder = path_of("");
  std::error_code ignored;
  return ::access(folder.c_str(), W_OK) == 0 &&
         std::cmp_less(2 * bytes, std::filesystem::space(folder, ignored).available);
}

unsigned user_id() { return ::geteuid(); }

}  // namespace ferrule
