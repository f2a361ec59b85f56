#include "graph/text/text.h"

#include "fuzz.h"
#include "ops/ops.h"

void parse(std::string_view bytes) { ferrule::parse_programs(bytes, ferrule::ops::builtin_ops()); }
