#include <fmt/format.h>

#include <algorithm>

#include "cache/folder.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace ferrule::cli {
namespace {

using cache::CacheFolder;
using Files = std::vector<CacheFolder::File>;

int64_t count_models(const Files& files) {
  return std::ranges::count_if(files, [](const CacheFolder::File& file) { return file.name.ends_with(".frl"); });
}

int64_t count_bytes(const Files& files) {
  int64_t bytes = 0;
  for (const CacheFolder::File& file : files) bytes += file.bytes;
  return bytes;
}

std::string size_text(int64_t bytes) {
  return fmt::format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

/// Asking about a cache does not make one.
bool is_absent(const std::filesystem::path& location) {
  std::error_code ignored;
  return !std::filesystem::exists(location, ignored);
}

void show_info(const std::filesystem::path& location) {
  const Files files = is_absent(location) ? Files() : CacheFolder(location).files();
  fmt::print("folder:  {}\nentries: {}\nsize:    {}\nlimit:   {}\n", printable(location.native()), count_models(files),
             size_text(count_bytes(files)), size_text(CacheFolder::size_limit()));
}

void clear(const std::filesystem::path& location) {
  Files files;
  if (!is_absent(location)) {
    const CacheFolder folder(location);
    files = folder.files();
    for (const CacheFolder::File& file : files) folder.remove(file.name);
  }
  fmt::print("removed: {} entries, {}\n", count_models(files), size_text(count_bytes(files)));
}

}  // namespace

void add_cache(Command& program) {
  struct Flags {
    std::string action;
    std::string folder;
  };
  const auto flags = std::make_shared<Flags>();
  Command command = program.subcommand("cache", "Show or empty the disk cache of compiled models");
  command.positional("ACTION", flags->action, "What to do", {"info", "clear"});
  command.option(
      "--cache", "FOLDER", [flags](const std::string& text) { flags->folder = text; }, "In place of the usual folder");
  command.action([flags] { (flags->action == "info" ? show_info : clear)(CacheFolder::location(flags->folder)); });
}

}  // namespace ferrule::cli
