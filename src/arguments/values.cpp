#include "arguments/values.h"

#include <algorithm>
#include <charconv>
#include <climits>

namespace ferrule::arguments {

int64_t parse_integer(const std::string& text, int64_t least) {
  int64_t value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size() || value < least) {
    throw UsageError("expected a whole number from " + std::to_string(least) + " up, got \"" + text + "\"");
  }
  return value;
}

bool parse_boolean(const std::string& text) {
  if (text != "true" && text != "false") throw UsageError("expected true or false, got \"" + text + "\"");
  return text == "true";
}

int parse_count(const std::string& text) {
  return static_cast<int>(std::min<int64_t>(parse_integer(text, 1), INT_MAX));
}

int64_t parse_bytes(const std::string& text) {
  const size_t unit = text.empty() ? text.npos : std::string_view("KMGT").find(text.back());
  if (unit == text.npos) return parse_integer(text, 1);
  const size_t shift = 10 * (unit + 1);
  return std::min(parse_integer(text.substr(0, text.size() - 1), 1), INT64_MAX >> shift) << shift;
}

double parse_real(const std::string& text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size()) {
    throw UsageError("expected a number, got \"" + text + "\"");
  }
  return value;
}

}  // namespace ferrule::arguments
