#include "cli/utf8.h"

#include <fmt/format.h>

#include <bit>
#include <cstdint>

namespace ferrule::cli {

std::string encode_utf8(char32_t code_point) {
  if (code_point < 0x80) return {static_cast<char>(code_point)};
  const int length = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
  std::string bytes(length, 0);
  for (int i = length - 1; i > 0; --i, code_point >>= 6) bytes[i] = static_cast<char>(0x80 | (code_point & 0x3F));
  bytes[0] = static_cast<char>(0xFF00 >> length | code_point);
  return bytes;
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string code_points;
  for (size_t i = 0; i < text.size();) {
    const auto first = static_cast<uint8_t>(text[i++]);
    const int length = std::countl_one(first);
    char32_t code_point = first & (0x7F >> length);
    int taken = 1;
    for (; taken < length && i < text.size() && (text[i] & 0xC0) == 0x80; ++taken) {
      code_point = code_point << 6 | (text[i++] & 0x3F);
    }
    const bool is_whole = length == 0 || (length > 1 && taken == length && code_point <= 0x10FFFF);
    code_points.push_back(is_whole ? code_point : U'\uFFFD');
  }
  return code_points;
}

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
