#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace ferrule {

/// A file's contents, mapped read-only. A tensor that views them holds the shared_ptr as its owner.
///
/// It holds no descriptor. Deleting the file, or renaming another over it, leaves the contents as they were. Writing to
/// it changes them, so whoever reads them holds a BusErrorTrap, and asks `has_changed` afterwards.
class MappedFile {
 public:
  /// Throws an input error that names the path unless it leads to a regular file that can be read.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);

  /// The file that a tensor's owner stands for, or null if it is something else.
  static const MappedFile* behind(const std::shared_ptr<const void>& owner);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const;
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes().data()), bytes().size()}; }

  /// Whether it has been written to in place since it was opened.
  bool has_changed() const;
  /// Whether `path` leads to this file now.
  bool is_at(const std::filesystem::path& path) const;

 private:
  struct State;

  explicit MappedFile(const std::filesystem::path& path);

  std::unique_ptr<const State> state_;
};

}  // namespace ferrule
