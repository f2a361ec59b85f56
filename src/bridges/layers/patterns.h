#pragma once

#include <functional>
#include <optional>

#include "bridges/layers/operators.h"
#include "bridges/partition.h"

/// Finds the nodes of a model that one layer could stand for.
namespace ferrule::bridges {

struct Candidate {
  /// In the order they run. Only the last is read by other nodes.
  Nodes nodes;
  Values operands;
  /// Computes the last node's result by a layer, from copies of the operands in the program that is being built.
  std::function<Value(Values operands, const Stamp& stamp)> rebuild;
};

/// The one node that reads a value, if that may join a layer.
using SoleReader = FunctionRef<const Node*(Value)>;

/// For a `matmul` or a `conv`: with the bias, residual sum and ReLU after it.
std::optional<Candidate> product_from(const Node& node, SoleReader sole_reader);

/// For an `attention`, or the second product of one that is written out.
std::optional<Candidate> attention_until(const Node& node, SoleReader sole_reader);

}  // namespace ferrule::bridges
