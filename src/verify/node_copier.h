#pragma once

#include <unordered_map>

#include "driver/options.h"
#include "graph/builder.h"

namespace ferrule::verify {

/// Builds a program from chosen nodes of another. Each random operator gets fixed numbers, so that all builds of the
/// copy draw alike. Its sources are only those of the nodes copied, and those that the options refer to.
class NodeCopier {
 public:
  NodeCopier(const Program& original, const driver::Options& options);

  GraphBuilder& graph() { return graph_; }
  /// Makes a value of the original an input of the copy.
  void add_input(Value original, std::string name);
  /// What the node reads must have been copied or added.
  void copy(const Node& node);
  /// Adds a node that gives the symbol this value at run time.
  void bind(const Dim& symbol, int64_t value);
  Values copies_of(const Values& originals) const;

 private:
  int copy_source(int source);

  const Program& original_;
  GraphBuilder graph_;
  Values copies_;
  std::unordered_map<int, int> sources_;
  int64_t draws_ = 0;
};

/// The same program with fixed numbers for its random operators. It is returned as it is if it has none.
Program with_fixed_draws(const Program& program, const driver::Options& options);

}  // namespace ferrule::verify
