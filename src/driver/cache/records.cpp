#include "driver/cache/records.h"

#include "driver/cache/digest.h"
#include "driver/cache/folder.h"
#include "driver/cache/keys.h"

namespace ferrule::driver {
namespace {

std::string key_for(std::string_view name) { return Digest().add(platform_digest(), name).text(); }

}  // namespace

std::optional<std::string> read_record(const Options& options, std::string_view name) {
  const std::unique_ptr<CacheFolder> folder = CacheFolder::open(options);
  return folder ? folder->read_record(key_for(name)) : std::nullopt;
}

void write_record(const Options& options, std::string_view name, std::string_view text) {
  if (const std::unique_ptr<CacheFolder> folder = CacheFolder::open(options)) folder->write_record(key_for(name), text);
}

}  // namespace ferrule::driver
