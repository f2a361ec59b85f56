#include "os/model_files.h"

#include <algorithm>

#include "base/error.h"
#include "os/fork.h"
#include "os/mapping.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

/// Empty if the path leads to nothing that has a name.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && file.native().starts_with((folder / "").native());
}

}  // namespace

ModelFiles::ModelFiles(const fs::path& data_folder) : folders_{resolved(data_folder)} {}

std::shared_ptr<const MappedFile> ModelFiles::open(const fs::path& path) try {
  const ForkSafeLock lock(mutex_);
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  // The check follows the opening, and is of the file that was opened, so a link that changes meanwhile gains nothing.
  const fs::path target = resolved(path);
  const auto holds_file = [&](const fs::path& folder) { return is_inside(target, folder) && file->is_at(target); };
  if (folders_.empty()) {
    folders_ = {resolved(path.parent_path() / "."), target.parent_path()};
  } else if (std::ranges::none_of(folders_, holds_file)) {
    throw model_error("\"{}\" is a link to \"{}\", which is outside the model's folder", path.native(), target.native())
        .with_help("if that file is the model's data, copy it beside the model, or make a hard link to it");
  }
  return files_[path] = std::move(file);
} catch (const Error&) {
  has_missed_one_ = true;
  throw;
}

std::vector<fs::path> ModelFiles::paths() const {
  const ForkSafeLock lock(mutex_);
  std::vector<fs::path> paths;
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

bool ModelFiles::contains(const fs::path& path) const {
  const ForkSafeLock lock(mutex_);
  return std::ranges::any_of(files_, [&](const auto& entry) {
    std::error_code ignored;
    return entry.second->is_at(path) || fs::equivalent(entry.first, path, ignored);
  });
}

void ModelFiles::require_unchanged() const {
  const ForkSafeLock lock(mutex_);
  for (const auto& [path, file] : files_) {
    if (!file->has_changed()) continue;
    throw model_error("cannot read the model: \"{}\" has changed since it was loaded", path.native())
        .with_help("load the model again; to replace a file that is in use, rename the new one over it");
  }
}

void ModelFiles::read(FunctionRef<void()> work) const {
  const BusErrorTrap trap;
  require_unchanged();
  try {
    work();
  } catch (const std::exception&) {
    require_unchanged();
    throw;
  }
  require_unchanged();
}

}  // namespace ferrule
