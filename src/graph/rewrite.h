#pragma once

#include <span>

#include "graph/builder.h"

namespace ferrule {

/// Copies a program node by node, offering each copy to `rule`. The rule sees inputs that are already rewritten, and
/// returns values equal to the node's outputs, or none to keep it. Nodes that the rule adds are offered to it in turn,
/// so it must make progress. Outputs keep their names, and what they no longer need is dropped.
Program rewrite(const Program& program, const GraphBuilder::Rule& rule);

/// The part of a program that computes the values so named, which become its outputs. The inputs all stay.
Program with_outputs(const Program& program, std::span<const std::string> names);

}  // namespace ferrule
