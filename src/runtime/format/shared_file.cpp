#include "runtime/format/shared_file.h"

#include <sys/mman.h>

#include "runtime/format/header.h"

namespace ferrule::runtime::frl {

SharedFile::SharedFile(const RegularFile& file) : stamp_(file.stamp()), mapping_(file, stamp_.size, PROT_READ) {
  std::error_code ignored;
  path_ = std::filesystem::canonical(file.path(), ignored);
  // What is not in the page cache yet is then read in huge pages, where the file system has them.
  ::madvise(mapping_.bytes().data(), stamp_.size, MADV_HUGEPAGE);
  header_ = bytes().substr(0, sizeof(Header));
}

void SharedFile::require_intact() const {
  const FileStamp now = FileStamp::of(path_);
  const bool is_resized = now.is_same_file(stamp_) && now.size != stamp_.size;
  if (!is_resized && !mapping_.has_faulted() && bytes().starts_with(header_)) return;
  throw model_error("\"{}\" has been overwritten since the model was loaded from it", path_.native())
      .with_help("load the model again; to replace a file that is mapped, rename the new one over it");
}

}  // namespace ferrule::runtime::frl
