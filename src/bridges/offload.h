#pragma once

#include "bridges/group.h"
#include "bridges/keep_native.h"
#include "bridges/placement_log.h"

/// Hands parts of a program to backends: docs/backends.md.
namespace ferrule::bridges {

struct Verdict {
  std::shared_ptr<Group> winner;  ///< Null if it is native code.
  std::string reason;             ///< Why the first contender lost to that.
};

/// Chooses who runs some nodes. The first contender's backend has accepted them, and the others may yet refuse.
using Judge = std::function<Verdict(std::span<const std::shared_ptr<Group>> contenders)>;

struct OffloadOptions {
  /// In order of preference.
  std::vector<std::shared_ptr<const Assignment>> backends;
  int min_subgraph_size = 3;
  const KeepNative& keep_native;
  bool strict = false;
  /// Without one, a group goes to the backend that it was gathered for.
  Judge judge;
  /// That of a layer which stands for these nodes of the user's file.
  std::function<std::string(const Origin&)> precision_of;
};

struct Offloaded {
  /// With an `ops::EngineCall` in the place of each group.
  Program program;
  /// By the name of the function that the call has.
  std::map<std::string, std::shared_ptr<Group>> groups;
  /// For each node of the user's file.
  std::vector<Placement> placements;
};

/// For a program whose composites are whole. Under `strict`, a fallback is an unsupported error.
Offloaded offload(const Program& program, const OffloadOptions& options);

/// Warns, or throws under `strict`.
void announce_fallback(const std::string& what_happened, bool strict);

}  // namespace ferrule::bridges
