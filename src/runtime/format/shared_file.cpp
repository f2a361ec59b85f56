#include "runtime/format/shared_file.h"

#include <optional>

#include "runtime/format/header.h"

namespace ferrule::runtime::frl {

SharedFile::SharedFile(const RegularFile& file) : stamp_(file.stamp()), mapping_(file, stamp_.size) {
  std::error_code ignored;
  path_ = std::filesystem::canonical(file.path(), ignored);
  mapping_.prefer_huge_pages();
  header_ = bytes().substr(0, sizeof(Header));
}

void SharedFile::require_intact() const {
  const FileStamp now = FileStamp::of(path_);
  // Once the path leads elsewhere, only a fault can tell that the file has been emptied.
  std::optional<BusErrorTrap> trap;
  if (!now.is_same_file(stamp_)) trap.emplace();
  const bool is_resized = now.is_same_file(stamp_) && now.size != stamp_.size;
  if (!is_resized && bytes().starts_with(header_) && !mapping_.has_faulted()) return;
  throw model_error("\"{}\" has been overwritten since the model was loaded from it", path_.native())
      .with_help("load the model again; to replace a file that is mapped, rename the new one over it");
}

}  // namespace ferrule::runtime::frl
