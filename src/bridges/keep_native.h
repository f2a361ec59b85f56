#pragma once

#include <set>

#include "graph/program.h"

namespace ferrule::bridges {

/// The option `keep_native`.
class KeepNative {
 public:
  /// Warns of each name that matches nothing in the program.
  KeepNative(const Program& program, std::span<const std::string> names);

  /// By its own operator, or by the type or name of a node that it came from, or of control flow that it is inside.
  bool holds(const Node& node) const;

 private:
  void keep_inside(const Node& control_flow);

  std::set<std::string, std::less<>> names_;
  std::vector<bool> is_kept_;  ///< By source.
};

}  // namespace ferrule::bridges
