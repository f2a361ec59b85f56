#include "cli/array_files.h"

#include "fuzz.h"

void parse(std::string_view bytes) { ferrule::cli::format_npy(ferrule::cli::parse_npy(bytes)); }
