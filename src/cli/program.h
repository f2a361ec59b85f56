#pragma once

namespace ferrule::cli {

/// The whole of the `ferrule` command. Returns its exit status.
int run_program(int count, const char* const* arguments);

}  // namespace ferrule::cli
