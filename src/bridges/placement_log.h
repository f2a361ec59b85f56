#pragma once

#include "bridges/workload.h"

namespace ferrule::bridges {

inline constexpr std::string_view native_name = "native";

/// Where a node of the user's file runs, and why it or a part of it is native.
struct Placement {
  std::string backend{native_name};
  std::string reason;
};

/// What becomes of each node of the user's file, as the backends are asked in turn.
class PlacementLog {
 public:
  explicit PlacementLog(const ProgramInfo& info) : entries_(info.sources.size()) {}

  /// The first reason that a backend gives for a source is the one that is kept.
  void refuse(const Origin& origin, const std::string& backend, const std::string& reason);
  void take(const Origin& origin, const std::string& backend, const Workload& workload);
  /// After a failed build: the group is compiled natively, and not passed to the next backend.
  void bar(const Origin& origin);
  bool is_barred(const Origin& origin) const;
  /// These lost to native code by the clock, which is a choice and no fallback.
  void excuse(const Origin& origin);
  bool is_excused(const Origin& origin) const;

  /// "a: why; b: why"
  std::string reasons(const Origin& origin) const;
  /// For each source, given what is left of the program once every backend has had its turn.
  std::vector<Placement> placements(const Program& offloaded) const;

 private:
  struct Entry {
    std::vector<std::pair<std::string, std::string>> refusals;
    std::map<std::string, int64_t> flops_by_backend;
    bool is_barred = false;
    bool is_excused = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace ferrule::bridges
