#pragma once

#include <set>

#include "graph/program.h"

/// Which nodes a backend may be asked about.
namespace ferrule::bridges {

/// Constants, control flow, sizes and checks. It is no fallback that Ferrule runs these.
bool is_bookkeeping(const Node& node);

/// Why no backend can be given this node, or nothing if one can.
std::optional<std::string> why_never_offered(const Node& node);

/// The option `keep_native`.
class KeepNative {
 public:
  KeepNative(const ProgramInfo& info, std::span<const std::string> names);

  /// By its own operator, or by the type or name of a node that it came from.
  bool holds(const Node& node) const;

 private:
  std::set<std::string, std::less<>> names_;
  std::vector<bool> is_kept_;  ///< By source.
};

}  // namespace ferrule::bridges
