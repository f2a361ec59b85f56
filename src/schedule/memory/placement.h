#pragma once

#include <vector>

#include "schedule/fusion/fusion.h"

namespace ferrule {

/// Decides what runs on the host and what on the GPU. Kernels go to the GPU, except for small ones that only feed what
/// the host reads: sizes, conditions and the operands of library operators. Results never depend on its choices, since
/// `Storage` copies a value to whichever side asks for it.
class Placement {
 public:
  Placement(const Program& program, const Target& target, const ScheduleOptions& options);

  Side side_of(const Group& group) const;
  /// Where a value is best kept, which is where it is likely to be made.
  Side side_of(Value value) const;

 private:
  void find_host_work(const Region& region);
  void note_reads_of_structure(const Node& node);
  /// Each source becomes the result in the same place, and so is wanted on its side.
  void note_sources(std::span<const Value> sources, const Values& results);
  void want_on_host(Value value) { is_wanted_on_host_[value.id()] = true; }
  bool is_host_work(const Node& node) const;

  bool uses_device_;
  std::vector<bool> is_wanted_on_host_;  ///< By value id.
};

}  // namespace ferrule
