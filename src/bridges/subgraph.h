#pragma once

#include <functional>
#include <span>

#include "graph/program.h"

/// Some nodes of a program as a program of their own, which is how a backend sees them.
namespace ferrule::bridges {

struct Subgraph {
  /// Its sizes are still expressions of the whole program's symbols, and so keep their bounds and typical values.
  Program program;
  std::vector<Dim> symbols;
  /// Each distinct symbolic size of its shapes and fields. They are all that an engine can depend on.
  std::vector<Dim> sizes;
};

/// A subgraph, with the values of the whole program that it reads and makes.
struct Cut {
  Subgraph subgraph;
  Values inputs;
  Values outputs;
};

bool is_constant(const Node& node);
/// For messages: the node of the user's file that it came from, or else its operator.
std::string describe(const Program& program, const Node& node);

/// For nodes in the order they run, with no regions. `keep` may replace each constant that they read.
Cut cut_out(const Program& program, std::span<const Node* const> nodes,
            const std::function<Tensor(const Tensor&)>& keep = {});

/// With these values in place of the symbols.
Subgraph specialise(const Subgraph& subgraph, std::span<const int64_t> symbols);

/// A program that can be compiled alone. If there are symbols, their values are one more input, the last.
Program standalone(const Subgraph& subgraph);
/// The same, with what `body` makes of the inputs in place of the nodes.
Program standalone(const Subgraph& subgraph, FunctionRef<Values(GraphBuilder&, const Values& inputs)> body);

}  // namespace ferrule::bridges
