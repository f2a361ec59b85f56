#pragma once

#include <optional>
#include <unordered_map>

#include "schedule/kernel/kernel.h"

namespace ferrule {

/// The CPU kernels that a program has so far, so that a layer like an earlier one is not generated again.
class KernelMemo {
 public:
  /// The kernel of a group that differs from this one only in which tensors it reads, with this group's in their place.
  std::optional<Kernel> find(const Group& group) const;
  /// Does nothing if the code may depend on the elements of a weight.
  void add(const Group& group, const Kernel& kernel);

 private:
  struct Entry {
    Group group;
    Kernel kernel;
    Values weight_sources;  ///< The constant that each of the kernel's weights is made from.
  };

  std::unordered_map<size_t, std::vector<Entry>> by_hash_;
};

}  // namespace ferrule
