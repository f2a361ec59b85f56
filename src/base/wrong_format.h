#pragma once

#include <string_view>

#include "base/error.h"

/// Files that users often hand over by mistake. `expected` is what they should have been: "a model".
namespace ferrule {

/// Throws if a failed download left the bytes: a Git LFS pointer or a web page. Raw numbers never look like those.
void refuse_placeholder(std::string_view bytes, std::string_view expected, ErrorKind kind = ErrorKind::Model);

/// Also throws if they are empty, or an archive, or another framework's checkpoint.
void refuse_wrong_format(std::string_view bytes, std::string_view expected, ErrorKind kind = ErrorKind::Model);

}  // namespace ferrule
