#include "base/model_files.h"

#include <sys/stat.h>

#include "base/error.h"

namespace ferrule {

ModelFiles::Stamp ModelFiles::Stamp::of(const std::filesystem::path& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {
      {status.st_dev, status.st_ino}, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

std::shared_ptr<const MappedFile> ModelFiles::open(const std::filesystem::path& path) {
  const std::scoped_lock lock(mutex_);
  if (!files_.contains(path)) files_.emplace(path, std::pair{Stamp::of(path), MappedFile::open(path)});
  return files_.at(path).second;
}

std::vector<std::filesystem::path> ModelFiles::paths() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::filesystem::path> paths;
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

void ModelFiles::require_unchanged() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [path, file] : files_) {
    const Stamp now = Stamp::of(path);
    if (now.device_and_inode != file.first.device_and_inode || now == file.first) continue;
    throw model_error("these inputs need another compile, and \"{}\" has changed since it was loaded", path.native())
        .with_help("load the model again");
  }
}

}  // namespace ferrule
