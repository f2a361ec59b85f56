#pragma once

#include <string_view>

/// Each fuzzer defines this. It may refuse the bytes with an Error that blames them, and must not fail in any other
/// way.
void parse(std::string_view bytes);
