#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/error.h"

namespace ferrule {
namespace {

/// A deleter of its own type, by which an owner is recognised.
struct Close {
  void operator()(const MappedFile* file) const { delete file; }
};

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path) {
  // The system would read the path only that far, and so open another file.
  if (path.native().find('\0') != std::string::npos) throw input_error("a path cannot hold a null character");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file || ::fstat(file.number(), &status) != 0) {
    throw input_error("cannot open \"{}\": {}", path.native(), system_failure());
  }
  if (!S_ISREG(status.st_mode)) {
    throw input_error("\"{}\" is {}", path.native(),
                      S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  const size_t size = status.st_size;
  void* address = size == 0 ? nullptr : ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) throw resource_error("cannot map \"{}\": {}", path.native(), system_failure());
  return {new MappedFile(address, size), Close()};
}

const MappedFile* MappedFile::behind(const std::shared_ptr<const void>& owner) {
  return std::get_deleter<Close>(owner) == nullptr ? nullptr : static_cast<const MappedFile*>(owner.get());
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) ::munmap(address_, size_);
}

}  // namespace ferrule
