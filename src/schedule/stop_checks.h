#pragma once

#include "loop/stmt.h"

namespace ferrule {

/// Makes the long loops of a kernel look now and then whether the run should stop. The runtime sees to that between
/// kernels and between the iterations of a parallel loop, which is enough for the code that the generators write.
void add_stop_checks(loop::Function& kernel);

}  // namespace ferrule
