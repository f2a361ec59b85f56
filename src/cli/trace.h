#pragma once

#include <string>

#include "runtime/artifact.h"
#include "runtime/profile.h"

namespace ferrule::cli {

/// Writes one run in Chrome's trace event format, which Perfetto and chrome://tracing show.
void write_trace(const std::string& path, const runtime::Description& description, const runtime::Profile& profile);

}  // namespace ferrule::cli
