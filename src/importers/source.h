#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "os/model_files.h"

/// What a user hands to an importer. It stands apart from import.h for those who never see a Program.
namespace ferrule {

struct ModelSource {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive: the program's constants view them in place.
  std::filesystem::path path;         ///< Empty for a model that was given as bytes.
  /// Through which an importer opens the files beside `path`.
  std::shared_ptr<ModelFiles> files = std::make_shared<ModelFiles>();
};

/// The sizes that an axis of an input may have.
struct SizeRange {
  int64_t min = 0;
  int64_t max = INT32_MAX;
  std::optional<int64_t> typical;
};

}  // namespace ferrule
