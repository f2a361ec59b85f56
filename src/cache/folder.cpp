#include "cache/folder.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "cache/digest.h"
#include "cache/keys.h"
#include "os/atomic_file.h"
#include "os/regular_file.h"

namespace ferrule::cache {
namespace {

namespace fs = std::filesystem;

constexpr int64_t default_size_limit = int64_t{4} << 30;
/// A file that is still unfinished after this long belongs to a process that was killed.
constexpr std::chrono::minutes longest_write{10};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path usual_folder() {
  if (fs::path folder = variable("FERRULE_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification has a relative path ignored.
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "ferrule";
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".cache/ferrule";
  throw resource_error("there is no cache folder").with_help("set FERRULE_CACHE_DIR, XDG_CACHE_HOME or HOME");
}

std::string record_key(std::string_view subject) { return Digest().add(platform_digest(), subject).text(); }
std::string seal_of(const std::string& key, std::string_view text) { return Digest().add(key, text).text(); }

}  // namespace

fs::path CacheFolder::location(const fs::path& chosen) {
  if (chosen.native().find('\0') != std::string::npos) throw input_error("a path cannot hold a null character");
  // Several users may be given the same folder.
  return (chosen.empty() ? usual_folder() : chosen) / fmt::format("user-{}", user_id());
}

int64_t CacheFolder::size_limit() {
  const std::string text = variable("FERRULE_CACHE_SIZE");
  if (text.empty()) return default_size_limit;
  const size_t unit = std::string_view("KMGT").find(text.back());
  const size_t shift = unit == std::string_view::npos ? 0 : 10 * (unit + 1);
  const char* const end = text.data() + text.size() - (shift > 0 ? 1 : 0);
  int64_t count = -1;
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) {
    throw input_error("FERRULE_CACHE_SIZE must be a number of bytes, as in 500M or 8G, and is \"{}\"", text);
  }
  return std::min(count, INT64_MAX >> shift) << shift;
}

CacheFolder::CacheFolder(const fs::path& location) : folder_(location, "the cache folder"), size_limit_(size_limit()) {}

std::unique_ptr<CacheFolder> CacheFolder::open(const fs::path& chosen) try {
  return std::make_unique<CacheFolder>(location(chosen));
} catch (const Error& error) {
  if (error.kind() == ErrorKind::Input) throw;
  return nullptr;
}

void CacheFolder::mark_used(const std::string& name) const {
  // The system's own stamp moves only once a tick, which would leave the order of quick uses to chance.
  std::error_code ignored;
  fs::last_write_time(path_of(name), fs::file_time_type::clock::now(), ignored);
}

bool CacheFolder::make_room(int64_t bytes) const {
  const bool may_fit = bytes <= size_limit_;
  const std::vector<File> present = files();
  int64_t total = may_fit ? bytes : 0;
  for (const File& file : present) total += file.bytes;
  for (const File& file : present) {
    const bool is_abandoned =
        file.name.ends_with(".tmp") && fs::file_time_type::clock::now() - file.last_use > longest_write;
    if (total <= size_limit_ && !is_abandoned) continue;
    std::error_code ignored;
    fs::remove(path_of(file.name), ignored);
    total -= file.bytes;
  }
  return may_fit && folder_.can_take(bytes);
}

std::vector<CacheFolder::File> CacheFolder::files() const {
  std::vector<File> files;
  std::error_code failure;
  for (fs::directory_iterator entry(path_of(""), failure), end; entry != end; entry.increment(failure)) {
    std::error_code is_gone;
    const auto bytes = static_cast<int64_t>(entry->file_size(is_gone));
    if (!is_gone) files.push_back({entry->path().filename(), bytes, entry->last_write_time(is_gone)});
  }
  std::ranges::sort(files, {}, &File::last_use);
  return files;
}

void CacheFolder::remove(const std::string& name) const {
  std::error_code failure;
  fs::remove(path_of(name), failure);
  if (failure) throw resource_error("cannot remove \"{}\" from the cache: {}", name, failure.message());
}

std::optional<std::string> CacheFolder::read_record(std::string_view subject) const {
  const std::string key = record_key(subject);
  const std::string name = key + ".record";
  if (std::error_code ignored; !fs::exists(path_of(name), ignored)) return std::nullopt;
  try {
    const std::string file = read_file(path_of(name));
    const std::string_view contents = file;
    const std::string_view seal = contents.substr(0, contents.find('\n'));
    const std::string_view text = contents.substr(std::min(seal.size() + 1, contents.size()));
    if (seal != seal_of(key, text)) return std::nullopt;
    mark_used(name);
    return std::string(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheFolder::write_record(std::string_view subject, std::string_view text) const try {
  const std::string key = record_key(subject);
  const std::string name = key + ".record";
  const std::string contents = fmt::format("{}\n{}", seal_of(key, text), text);
  remove(name);
  if (!make_room(std::ssize(contents))) return;
  AtomicFile file(path_of(name), /*is_private=*/true);
  file.append(contents);
  file.finish(/*is_durable=*/false);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next load only has to work it out again.
}

}  // namespace ferrule::cache
