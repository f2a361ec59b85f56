#pragma once

#include <sys/stat.h>

#include <filesystem>

namespace ferrule {

/// Tells whether a file has since been written to in place, which would change or cut short a mapping of it. Deleting
/// the file, or renaming another over it, leaves a mapping as it was and does not count.
class FileStamp {
 public:
  explicit FileStamp(const std::filesystem::path& path) : path_(path) { ::stat(path_.c_str(), &status_); }

  bool is_overwritten() const {
    struct stat now = {};
    if (::stat(path_.c_str(), &now) != 0 || now.st_dev != status_.st_dev || now.st_ino != status_.st_ino) return false;
    return now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec;
  }

 private:
  std::filesystem::path path_;
  struct stat status_ = {};
};

}  // namespace ferrule
