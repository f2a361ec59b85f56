#pragma once

#include <string>
#include <string_view>

#include "runtime/format/schema.h"

/// The records of schema.h in the wire format of Protocol Buffers.
namespace ferrule::runtime::frl {

std::string encode(const Contents& contents);
std::string encode(const Build& build);

/// These throw a model error for bytes that are no such record, and TooNew for what they do not know and may not
/// ignore.
Contents decode_contents(std::string_view bytes);
Build decode_build(std::string_view bytes);

}  // namespace ferrule::runtime::frl
