#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace ferrule {

/// A file's contents, mapped read-only. A tensor that views them holds the shared_ptr as its owner.
class MappedFile {
 public:
  /// Throws an input error that names the path unless it leads to a regular file that can be read.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);
  /// The file that a tensor's owner stands for, or null if it is something else.
  static const MappedFile* behind(const std::shared_ptr<const void>& owner);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }
  std::string_view text() const { return {static_cast<const char*>(address_), size_}; }

 private:
  MappedFile(void* address, size_t size) : address_(address), size_(size) {}

  void* address_;
  size_t size_;
};

}  // namespace ferrule
