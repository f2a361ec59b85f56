#pragma once

#include <span>

#include "graph/builder.h"

namespace ferrule {

/// Copies a program node by node, offering each copy to `rule`. The rule sees inputs that are already rewritten, and
/// returns values equal to the node's outputs, or none to keep it. Nodes that the rule adds are offered to it in turn,
/// so it must make progress. Outputs keep their names, and what they no longer need is dropped.
Program rewrite(const Program& program, const GraphBuilder::Rule& rule);

/// Sees a node of the original program and what its inputs have become. Returns values to stand for its outputs, or
/// none to have it copied.
using Translation = std::function<Values(GraphBuilder& graph, const Node& original, const Values& inputs)>;

/// As `rewrite`, for a pass that has studied the original first. Each node is offered to `translation` once, and all
/// that is then added is offered to `rule`.
Program translate(const Program& program, const Translation& translation, const GraphBuilder::Rule& rule = {});

/// How the inputs and outputs of a program differ in its copy.
struct PortChanges {
  std::function<TensorType(Value original)> input_type;
  /// Sees what an output has become, and returns the value to give in its place.
  std::function<Value(const std::string& name, Value copy)> output;
};

/// Returns what a value of the original has become, and copies the nodes that it needs ahead of their turn. Those must
/// have no regions, and use no symbols but the inputs'.
using CopyAhead = FunctionRef<Value(Value original)>;
/// Adds nodes before any are copied.
using Preamble = std::function<void(GraphBuilder& graph, CopyAhead copy_of)>;

/// As `translate`, which must deal with every reader of an input whose type changes.
Program change_ports(const Program& program, const PortChanges& changes, const Translation& translation = {},
                     const Preamble& preamble = {});

/// Gives the region whose results are the node's outputs and which has no arguments, or null to keep the node.
using RegionChoice = std::function<const Region*(const Node&)>;

/// Puts the nodes of each chosen region in the place of the node that has it.
Program inline_regions(const Program& program, const RegionChoice& choose);

/// The part of a program that computes the values so named, which become its outputs. The inputs all stay.
Program with_outputs(const Program& program, std::span<const std::string> names);
/// The same, with no copy if the program has just those outputs already.
inline Program fetching(const Program& program, const std::vector<std::string>& names) {
  return program.output_names() == names ? program : with_outputs(program, names);
}

}  // namespace ferrule
