// The matcher recurses along states that read no text, so their number must be small enough for any thread's stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 4096  // NOLINT(bugprone-reserved-identifier): libstdc++ offers this setting.

#include <regex>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// The parser recurses along the pattern.
constexpr size_t max_pattern_bytes = 2048;

constexpr int64_t work_per_character = 64;

/// Reads the part of RE2's syntax that ECMAScript shares, after a leading "(?i)".
std::wregex compile(std::string_view pattern) {
  const auto refusal = [pattern](std::string_view reason) {
    return unsupported_error("the pattern \"{}\" cannot be used: {}", pattern, reason);
  };
  if (pattern.size() > max_pattern_bytes)
    throw unsupported_error("a pattern is limited to {} bytes", max_pattern_bytes);
  // ECMAScript would quietly take these escapes for plain letters.
  for (size_t at = pattern.find('\\'); at < pattern.size() - 1 && at != std::string_view::npos;
       at = pattern.find('\\', at + 2)) {
    if (std::string_view("aACEpPQz").find(pattern[at + 1]) != std::string_view::npos) {
      throw refusal(fmt::format("\\{} is not supported", pattern[at + 1]));
    }
  }
  // Like RE2, the polynomial matcher never backtracks, so no text can make it slow or overflow the stack.
  auto flags = std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
  if (pattern.starts_with("(?i)")) {
    pattern.remove_prefix(4);
    flags |= std::regex::icase;
  }
  try {
    return std::wregex(decode_utf8(pattern), flags);
  } catch (const std::regex_error& error) {
    throw refusal(error.what());
  }
}

Tensor full_match(const Tensor& x, const Tensor& pattern) {
  const std::wregex expression = compile(only_string(pattern));
  Tensor matches = Tensor::allocate(DType::Bool, expect(x, DType::String).shape());
  Progress progress;
  for (int64_t i = 0; i < x.size(); ++i) {
    progress.add((1 + std::ssize(x.string_at(i))) * work_per_character);
    matches.mutable_data<bool>()[i] = std::regex_match(decode_utf8(x.string_at(i)), expression);
  }
  return matches;
}

}  // namespace

void add_regex_function(ffi::Registry& registry) { registry.add("library.string.full_match", full_match); }

}  // namespace ferrule::runtime
