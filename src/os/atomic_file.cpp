#include "os/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "base/error.h"
#include "os/cancellation.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

/// Linux caches a file in pieces as large as the writes that made it, and can map one of this size as a huge page.
constexpr size_t write_bytes = 2 << 20;

fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".ferrule-{:08x}{:08x}.tmp", random(), random());
}

/// Renaming replaces whatever has the name, so it must not be a link or a device.
fs::path file_behind(const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) throw input_error("a path cannot hold a null character");
  std::error_code failure;
  const fs::path file = fs::canonical(path, failure);
  if (failure && !fs::exists(path, failure)) return path;
  if (!fs::is_regular_file(file, failure))
    throw input_error("cannot write \"{}\": it is not a regular file", path.native());
  return file;
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path, bool is_private)
    : path_(file_behind(path)),
      temporary_(temporary_beside(path_)),
      file_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_private ? 0600 : 0666)) {
  require(static_cast<bool>(file_));
  // At once, so that what is left of a killed process is as private as the file that it was to replace.
  struct stat old = {};
  if (::stat(path_.c_str(), &old) == 0) ::fchmod(file_.number(), old.st_mode & ACCESSPERMS);
}

AtomicFile::~AtomicFile() { ::unlink(temporary_.c_str()); }

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view taken = bytes.substr(0, write_bytes - pending_.size());
    pending_ += taken;
    bytes.remove_prefix(taken.size());
    if (pending_.size() == write_bytes) flush();
  }
}

void AtomicFile::finish(bool is_durable) {
  flush();
  require(!is_durable || ::fsync(file_.number()) == 0);
  require(::rename(temporary_.c_str(), path_.c_str()) == 0);
}

void AtomicFile::flush() {
  cancellation_point();
  require(file_.write_all(pending_));
  pending_.clear();
}

void AtomicFile::require(bool has_worked) const {
  if (has_worked) return;
  const bool is_paths_fault = errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ENAMETOOLONG;
  throw(is_paths_fault ? input_error : resource_error)("cannot write \"{}\": {}", path_.native(), system_failure());
}

}  // namespace ferrule
