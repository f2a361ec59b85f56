#include "cli/printable.h"

#include <fmt/format.h>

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

}  // namespace ferrule::cli
