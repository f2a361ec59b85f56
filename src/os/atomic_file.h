#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "os/descriptor.h"

namespace ferrule {

/// A new file that takes the place of `path` once it is whole, and otherwise leaves nothing behind.
class AtomicFile {
 public:
  /// `is_private` keeps other users out of a file that replaces none.
  explicit AtomicFile(const std::filesystem::path& path, bool is_private = false);
  ~AtomicFile();

  void append(std::string_view bytes);
  /// For a library that writes the file by its name.
  const std::filesystem::path& temporary() const { return temporary_; }
  /// If `is_durable`, it waits until the disk has the file.
  void finish(bool is_durable);

 private:
  void flush();
  void require(bool has_worked) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Descriptor file_;
  std::string pending_;
};

}  // namespace ferrule
