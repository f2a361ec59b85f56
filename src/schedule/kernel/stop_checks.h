#pragma once

#include "loop/stmt.h"

namespace ferrule {

/// Makes the long loops of a kernel look now and then whether the run should stop.
void add_stop_checks(loop::Function& kernel);

/// The runtime looks between the iterations of such a loop, which is enough for those that the generators write.
bool has_parallel_loop(const loop::Block& block);

}  // namespace ferrule
