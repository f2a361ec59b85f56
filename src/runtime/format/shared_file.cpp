#include "runtime/format/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "runtime/format/header.h"

namespace ferrule::runtime::frl {

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
SharedFile::SharedFile(const std::filesystem::path& path)
    : path_(path), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status = {};
  if (!file_ || ::fstat(file_.number(), &status) != 0) {
    throw input_error("cannot open \"{}\": {}", path.native(), system_failure());
  }
  if (!S_ISREG(status.st_mode)) throw input_error("\"{}\" is not a regular file", path.native());
  const size_t size = status.st_size;
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.number(), 0);
  if (address == MAP_FAILED) throw resource_error("cannot map \"{}\": {}", path.native(), system_failure());
  // What is not in the page cache yet is then read in huge pages, where the file system has them.
  ::madvise(address, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<const char*>(address), size};
  header_ = bytes_.substr(0, sizeof(Header));
}

SharedFile::~SharedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void SharedFile::require_intact() const {
  struct stat status = {};
  // A network file system may forget a file that was replaced, which says nothing about the pages that are mapped.
  if (::fstat(file_.number(), &status) != 0) return;
  if (status.st_size == std::ssize(bytes_) && bytes_.starts_with(header_)) return;
  throw model_error("\"{}\" has been overwritten since the model was loaded from it", path_.native())
      .with_help("load the model again; to replace a file that is in use, rename the new one over it");
}

}  // namespace ferrule::runtime::frl
