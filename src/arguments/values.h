#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"

/// Numbers and switches as users type them. Each function throws a UsageError for text of another form.
namespace ferrule::arguments {

/// What the user typed is malformed. The command then exits with status 2.
struct UsageError : Error {
  explicit UsageError(const std::string& message) : Error(ErrorKind::Input, message) {}
};

int64_t parse_integer(const std::string& text, int64_t least = 0);
/// From 1 up.
int parse_count(const std::string& text);
/// "1048576", "1024K" or "1M".
int64_t parse_bytes(const std::string& text);
double parse_real(const std::string& text);
bool parse_boolean(const std::string& text);

}  // namespace ferrule::arguments
