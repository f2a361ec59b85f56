#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "os/mapping.h"

namespace ferrule::runtime::frl {

/// A .frl file, mapped read-only, that can tell whether it has been overwritten since.
///
/// Deleting it, or renaming another over it, leaves the mapping as it was. Writing to it, as `cp` does, changes the
/// weights under the model, and reading past a new end would kill the process. Its time says nothing, as the disk cache
/// touches an entry on each use.
class SharedFile {
 public:
  explicit SharedFile(const RegularFile& file);

  std::string_view bytes() const { return {reinterpret_cast<const char*>(mapping_.bytes().data()), stamp_.size}; }

  /// It costs one system call.
  void require_intact() const;

 private:
  std::filesystem::path path_;
  FileStamp stamp_;
  Mapping mapping_;
  std::string header_;  ///< As it was at first. Its checksums stand for the whole file.
};

}  // namespace ferrule::runtime::frl
