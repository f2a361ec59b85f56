#pragma once

#include <optional>
#include <string>

#include "cache/folder.h"
#include "runtime/format/format.h"

/// An entry of the disk cache is a .frl file that is named after its key.
namespace ferrule::cache {

/// Nothing if it is missing or any byte of it is damaged.
std::optional<runtime::Bundle> read_entry(const CacheFolder& folder, const std::string& key,
                                          runtime::WeightStorage storage);

/// If it cannot be written, it is not.
void write_entry(const CacheFolder& folder, const std::string& key, runtime::Bundle bundle);

}  // namespace ferrule::cache
