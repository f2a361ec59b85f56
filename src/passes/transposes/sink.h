#pragma once

#include "graph/program.h"

/// How each operator trades places with a transpose: f(transpose(x, p)) = transpose(g(x), q).
namespace ferrule::passes {

/// How many of a node's inputs, from the first, are laid out as its result is. None if no transpose can pass it.
size_t permutable_inputs(const Node& node);

/// The inputs that g takes: those that are permutable have `p` undone.
Values untransposed_inputs(const Node& node, Values inputs, const Axes& p);

/// transpose(g(inputs), q), or an absent value if this transpose cannot pass the node.
Value apply_and_transpose(const Node& node, const Values& inputs, const Axes& p);

}  // namespace ferrule::passes
