#include "bridges/version.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace ferrule::bridges {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_separator(char c) { return std::string_view("-+_~").find(c) != std::string_view::npos; }

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The numbers that a text starts with, and what follows them.
struct Numbers {
  Version version = {};
  size_t count = 0;
  std::string_view rest;
};

Numbers read_numbers(std::string_view text) {
  Numbers numbers{.rest = text};
  while (numbers.count < numbers.version.size()) {
    if (numbers.count > 0 && !numbers.rest.starts_with('.')) break;
    const std::string_view digits = numbers.rest.substr(numbers.count > 0 ? 1 : 0);
    uint32_t number = 0;
    const auto [after, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (failure != std::errc()) break;
    numbers.version[numbers.count++] = number;
    numbers.rest = digits.substr(after - digits.data());
  }
  return numbers;
}

/// "rc1", "-19140-releases/2026/4", ".dev0" and ".a1" are suffixes. ".5" is not, nor is the wildcard in "8.x" or "8x".
bool is_suffix(std::string_view text) {
  if (text.empty()) return true;
  if (text == "x") return false;
  const bool starts_well = text[0] == '.' ? text.size() > 2 && is_letter(text[1]) && text[2] != '.'
                                          : is_letter(text[0]) || (is_separator(text[0]) && text.size() > 1);
  return starts_well && std::ranges::all_of(text, [](char c) {
           return is_digit(c) || is_letter(c) || is_separator(c) || c == '.' || c == '/';
         });
}

/// The first version that differs from this one in its first `parts` numbers, the others being zero.
Version after(Version version, size_t parts = Version().size()) {
  ++version[parts - 1];
  return version;
}

VersionRange parse_condition(std::string_view text) {
  const auto take = [&](std::string_view prefix) {
    if (!text.starts_with(prefix)) return false;
    text = trimmed(text.substr(prefix.size()));
    return true;
  };
  if (take(">=") || take("trt_version_ge=")) return {.first = parse_version(text)};
  if (take("<=") || take("trt_version_le=")) return {.end = after(parse_version(text))};
  if (take(">")) return {.first = after(parse_version(text))};
  if (take("<")) return {.end = parse_version(text)};
  if (take("==")) return {parse_version(text), after(parse_version(text))};
  const auto [version, count, rest] = read_numbers(text);
  if (count == 0 || count == version.size() || rest != ".x") throw input_error("\"{}\" is not a condition", text);
  return {version, after(version, count)};
}

}  // namespace

Version parse_version(std::string_view text) {
  const auto [version, count, rest] = read_numbers(text);
  if (count > 0 && is_suffix(rest)) return version;
  throw input_error("\"{}\" is not a version, which is one to four numbers and perhaps a suffix", text);
}

VersionRange VersionRange::parse(std::string_view text) try {
  VersionRange range;
  if (trimmed(text).empty()) return range;
  for (size_t start = 0; start <= text.size();) {
    const size_t comma = std::min(text.find(',', start), text.size());
    const VersionRange condition = parse_condition(trimmed(text.substr(start, comma - start)));
    range = {std::max(range.first, condition.first), std::min(range.end, condition.end)};
    start = comma + 1;
  }
  if (range.end <= range.first) throw input_error("no version is in it");
  return range;
} catch (const Error& error) {
  throw error.at(fmt::format("the version range \"{}\"", text))
      .with_help("write it like \">=8.2,<10\", \"8.x\", \"8.6.x\", \"==3.1\" or \"trt_version_ge=8.2\"");
}

}  // namespace ferrule::bridges
