#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <string_view>

/// Writing results to a terminal or a file.
namespace ferrule::cli {

/// Text that a terminal shows and does not obey: control characters, and bytes that are not UTF-8, become escapes.
std::string printable(std::string_view text);
/// The same, but line breaks stay.
std::string printable_lines(std::string_view text);

/// Writes one line of results, whatever its arguments hold.
template <typename... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

/// A file is replaced once the new one is whole. A pipe or a terminal, such as /dev/stdout may be, is written to.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace ferrule::cli
