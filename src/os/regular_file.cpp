#include "os/regular_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

namespace ferrule {
namespace {

FileStamp stamp_from(const struct stat& status) {
  return {status.st_dev, status.st_ino, static_cast<size_t>(status.st_size),
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

int open_to_read(const std::filesystem::path& path) {
  // The system would read the path only that far, and so open another file.
  if (path.native().find('\0') != std::string::npos) throw input_error("a path cannot hold a null character");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

}  // namespace

FileStamp FileStamp::of(const std::filesystem::path& path) {
  struct stat status = {};
  return ::stat(path.c_str(), &status) == 0 ? stamp_from(status) : FileStamp();
}

RegularFile::RegularFile(const std::filesystem::path& path) : path_(path), file_(open_to_read(path)) {
  struct stat status = {};
  if (!file_ || ::fstat(file_.number(), &status) != 0) {
    throw input_error("cannot open \"{}\": {}", path.native(), system_failure());
  }
  if (!S_ISREG(status.st_mode)) {
    throw input_error("\"{}\" is {}", path.native(),
                      S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  stamp_ = stamp_from(status);
}

void RegularFile::read(size_t offset, std::span<char> to) const {
  for (size_t done = 0; done < to.size();) {
    const ssize_t count = ::pread(file_.number(), &to[done], to.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) throw model_error("the file was truncated while it was being read").with_help("try again");
    if (count < 0 && errno != EINTR) throw resource_error("cannot read the file: {}", system_failure());
    if (count > 0) done += count;
  }
}

std::string read_file(const std::filesystem::path& path) {
  const RegularFile file(path);
  std::string contents(file.stamp().size, '\0');
  try {
    file.read(0, contents);
  } catch (const Error& error) {
    throw error.at(path.native());
  }
  return contents;
}

}  // namespace ferrule
