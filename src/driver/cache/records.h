#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferrule::driver {

struct Options;

/// Small texts that are kept in the disk cache, each under a `name`: any text, of any length, that spells out all that
/// the record depends on. The CPU and Ferrule's build are added to it. With the cache off or out of order nothing is
/// kept, and neither function fails.
std::optional<std::string> read_record(const Options& options, std::string_view name);
void write_record(const Options& options, std::string_view name, std::string_view text);

}  // namespace ferrule::driver
