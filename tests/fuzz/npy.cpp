#include "arguments/array_files.h"

#include "fuzz.h"

void parse(std::string_view bytes) { ferrule::arguments::format_npy(ferrule::arguments::parse_npy(bytes)); }
