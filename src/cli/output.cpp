#include <fstream>

#include "cli/output.h"

#include <fmt/format.h>

#include "base/error.h"
#include "os/atomic_file.h"

namespace ferrule::cli {

std::string printable(std::string_view text) {
  // fmt escapes quotes and backslashes too, which are harmless here.
  const std::string quoted = fmt::format("{:?}", text);
  std::string shown;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    shown += quoted[i];
  }
  return shown;
}

std::string printable_lines(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
    shown += printable(text.substr(0, end)) + '\n';
  }
  return shown + printable(text);
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    if (std::ofstream(path) << contents << std::flush) return;
    throw resource_error("cannot write \"{}\": {}", path.native(), system_failure());
  }
  AtomicFile file(path);
  file.append(contents);
  file.finish(/*is_durable=*/false);
}

}  // namespace ferrule::cli
