#pragma once

#include <cstdint>
#include <filesystem>

#include "os/descriptor.h"

namespace ferrule {

/// An open folder to which only this user can write.
class PrivateFolder {
 public:
  /// Makes the folder if need be. Errors call it `role`: "the cache folder".
  PrivateFolder(const std::filesystem::path& path, std::string_view role);

  /// It leads to the folder that was checked, whatever has been renamed since.
  std::filesystem::path path_of(const std::string& name) const { return folder_.path() + "/" + name; }
  /// Whether a file of so many bytes is allowed, and would leave as much of the disk free.
  bool can_take(int64_t bytes) const;

 private:
  Descriptor folder_;
};

unsigned user_id();

}  // namespace ferrule
