#pragma once

#include "graph/builder.h"
#include "importers/common/item.h"

/// Control flow over items, whose types may differ between branches or trips where those of a Program's values cannot.
namespace ferrule {

/// The results of one side or the other. If the condition is known, only the side taken is imported. A side that makes
/// no sense for the shapes at hand fails the run if it is taken; if neither does, that is an error now.
Items import_branch(Value condition, FunctionRef<Items()> then_side, FunctionRef<Items()> else_side);

/// Takes the trip number and the carried items. Returns whether to go on, the next carried items, and tensors to stack.
using TripImporter = FunctionRef<Items(const Dim& trip, const Items& carried)>;

/// Returns the last carried items, and then the stacks. The trip is imported again, with less assumed, until the types
/// of what it returns are covered by those of what it takes.
Items import_loop(const Dim& limit, Value condition, const Items& carried, TripImporter trip);

/// The slice at a position of an axis, without that axis. Inside a loop over an empty axis, any tensor of that type.
Value slice_at(Value x, int64_t axis, const Dim& position);

}  // namespace ferrule
