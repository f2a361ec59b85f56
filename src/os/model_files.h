#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/tensor.h"
#include "os/mapped_file.h"

namespace ferrule {

/// The files that a model is read from. Each stays mapped, so a later compile sees what the first one saw even if the
/// file has been deleted or another has been renamed over it.
class ModelFiles {
 public:
  ModelFiles() = default;
  /// For a model that has no file of its own, and whose data files are in this folder.
  explicit ModelFiles(const std::filesystem::path& data_folder);

  /// Otherwise the first file to be opened is the model's own, and the others hold its data. A link is followed to
  /// those only within the model's folder, or within the one that the model's own file resolves to, as in a Hugging
  /// Face cache. Any other is a model error, and a file that cannot be read is an input error.
  std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);

  /// Whether one could not be opened. An importer may have gone on without it, which no digest of files would show.
  bool has_missed_one() const { return has_missed_one_; }
  /// Of those that have been opened, sorted.
  std::vector<std::filesystem::path> paths() const;
  /// Whether `path` leads to one of them, or to a file that has taken the name of one.
  bool contains(const std::filesystem::path& path) const;

  /// Throws if one has since been written to in place, which changes its mapping or cuts it short.
  void require_unchanged() const;
  /// Does `work`, which reads the files. If one is written to before it ends, that is the error, whatever else
  /// happened.
  void read(FunctionRef<void()> work) const;

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> has_missed_one_ = false;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
  std::vector<std::filesystem::path> folders_;  ///< With links resolved.
};

/// A model as the user gave it, in any format.
struct ModelSource {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive: the program's constants view them in place.
  std::filesystem::path path;         ///< Empty for a model that was given as bytes.
  /// Through which an importer opens the files beside `path`.
  std::shared_ptr<ModelFiles> files = std::make_shared<ModelFiles>();
  /// For a model that was given as bytes: the folder of its data files, if it has one.
  std::filesystem::path data_folder;
  /// By name, what the caller supplies in place of the model's own weights, and of its data files as bytes.
  std::map<std::string, Tensor> given_weights;
  std::map<std::string, Tensor> given_files;

  /// Empty if it has none.
  std::filesystem::path folder() const { return path.empty() ? data_folder : path.parent_path(); }
  Error naming_file(const Error& error) const { return path.empty() ? error : error.at(path.string()); }
};

}  // namespace ferrule
