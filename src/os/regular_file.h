#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "os/descriptor.h"

namespace ferrule {

/// What the system says of a file at one moment.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  size_t size = 0;
  int64_t modified_nanoseconds = 0;

  /// All zeros if there is no such file.
  static FileStamp of(const std::filesystem::path& path);

  bool is_same_file(const FileStamp& other) const { return device == other.device && inode == other.inode; }
  bool operator==(const FileStamp&) const = default;
};

/// A file that is open for reading.
class RegularFile {
 public:
  /// Throws an input error that names the path unless it leads to a regular file that can be read.
  explicit RegularFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return file_.number(); }
  /// As of when it was opened.
  const FileStamp& stamp() const { return stamp_; }

  /// Fills `to`. Throws a model error, which does not name the path, if the file ends too soon.
  void read(size_t offset, std::span<char> to) const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  FileStamp stamp_;
};

std::string read_file(const std::filesystem::path& path);

}  // namespace ferrule
