#pragma once

#include <string>
#include <string_view>

namespace ferrule::cli {

std::string encode_utf8(char32_t code_point);
/// A byte that starts no whole sequence becomes U+FFFD.
std::u32string decode_utf8(std::string_view text);

}  // namespace ferrule::cli
