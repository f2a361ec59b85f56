#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "os/private_folder.h"
#include "runtime/format/format.h"

namespace ferrule::cache {

/// The user's own part of the disk cache. It holds native code, so nobody else may have a way into it.
///
/// Files appear by renaming and are never changed, so processes need no lock to share it.
class CacheFolder {
 public:
  struct File {
    std::string name;
    int64_t bytes;
    std::filesystem::file_time_type last_use;
  };

  /// Where `chosen`, or else the environment, puts it. Throws if neither says.
  static std::filesystem::path location(const std::filesystem::path& chosen);
  /// The most bytes that it may hold: FERRULE_CACHE_SIZE, or a default.
  static int64_t size_limit();

  /// Makes the folder if need be. Throws if it cannot be used.
  explicit CacheFolder(const std::filesystem::path& location);
  /// For `location(chosen)`. Null if it cannot be used.
  static std::unique_ptr<CacheFolder> open(const std::filesystem::path& chosen);

  std::filesystem::path path_of(const std::string& name) const { return folder_.path_of(name); }
  void mark_used(const std::string& name) const;
  /// Removes the files that have gone unused the longest until `bytes` more fit. Returns false if they never will.
  bool make_room(int64_t bytes) const;

  /// The one that has gone unused the longest comes first.
  std::vector<File> files() const;
  void remove(const std::string& name) const;

  /// A small text, which is nothing if it is missing or damaged. `subject` is any text that spells out all that the
  /// record depends on, besides the CPU and Ferrule's build.
  std::optional<std::string> read_record(std::string_view subject) const;
  /// If it cannot be written, it is not.
  void write_record(std::string_view subject, std::string_view text) const;

 private:
  PrivateFolder folder_;
  int64_t size_limit_;
};

/// Nothing if it is missing or any byte of it is damaged.
std::optional<runtime::Bundle> read_entry(const CacheFolder& folder, const std::string& key,
                                          runtime::WeightStorage storage);

/// If it cannot be written, it is not.
void write_entry(const CacheFolder& folder, const std::string& key, runtime::Bundle bundle);

}  // namespace ferrule::cache
