#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/mapped_file.h"

namespace ferrule {

/// The files that a model is read from. Each stays mapped, so a later compile sees what the first one saw even if the
/// file has been deleted or another has been renamed over it.
class ModelFiles {
 public:
  std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);
  /// Of those that have been opened, sorted.
  std::vector<std::filesystem::path> paths() const;
  /// Throws if one has since been written to in place, which changes its mapping or cuts it short.
  void require_unchanged() const;

 private:
  struct Stamp {
    std::pair<uint64_t, uint64_t> device_and_inode;
    int64_t size = 0;
    int64_t modified_nanoseconds = 0;

    /// All zeros if there is no such file.
    static Stamp of(const std::filesystem::path& path);
    bool operator==(const Stamp&) const = default;
  };

  mutable std::mutex mutex_;
  std::map<std::filesystem::path, std::pair<Stamp, std::shared_ptr<const MappedFile>>> files_;
};

}  // namespace ferrule
