#pragma once

#include <string>
#include <vector>

#include "loop/stmt.h"
#include "schedule/fusion/fusion.h"
#include "schedule/schedule.h"

namespace ferrule {

/// The code of one group. The function's parameters are pointers to the result, the inputs, the weights and the
/// temporaries, in that order, and then the sizes. No input may share memory with the result or a temporary.
struct Kernel {
  loop::Function function;  ///< Not yet named.
  Values inputs;            ///< Never constants.
  std::vector<Weight> weights;
  std::vector<TensorType> temporaries;
  std::vector<Dim> sizes;  ///< Expressions of the program's symbols.
  EntryStep step;
  Side side = Side::Host;  ///< Of all its pointers.
};

/// What a GPU cannot run is generated for the host, whichever side is asked for.
Kernel generate_kernel(const Group& group, Side side, const Target& target, const ScheduleOptions& options);

/// The nodes of the user's file whose work it does, with that of its product or reduction first.
Origin origin_of(const Group& group);

/// Makes the long loops of a kernel look now and then whether the run should stop.
void add_stop_checks(loop::Function& kernel);

/// The runtime looks between the iterations of such a loop, which is enough for those that the generators write.
bool has_parallel_loop(const loop::Block& block);

}  // namespace ferrule
