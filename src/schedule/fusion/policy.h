#pragma once

#include "base/function_ref.h"
#include "schedule/fusion/access.h"
#include "schedule/fusion/fusion.h"

namespace ferrule {

/// What a target adds to the rules of fusion.
class FusionPolicy {
 public:
  /// Gives the stage that alone reads the result of `stage`, if it reads it only in this way, and otherwise null.
  using SoleReader = FunctionRef<const Stage*(const Stage& stage, Access access)>;

  virtual ~FusionPolicy() = default;

  /// Whether a node with one reader is better computed there, even if that repeats its work.
  virtual bool is_worth_repeating(const Node& /*node*/) const { return false; }
  virtual bool must_stay_out_of(const Node& /*node*/, const Stage& /*stage*/) const { return false; }
  /// Whether a convolution can write its result as part of a larger tensor.
  virtual bool concatenates_in_place() const { return false; }
  /// Whether the node is a concatenation that need not be made, since the stage can read each part where it lies.
  virtual bool reads_parts_of(const Node& /*node*/, const Stage& /*stage*/) const { return false; }
  /// Whether a kernel that ends with this stage can also sum the rows of its images.
  virtual bool can_sum_rows(const Stage& /*stage*/) const { return false; }
  /// The stages that should run as a chain with `first`, in order after it.
  virtual std::vector<const Stage*> chain_after(const Stage& /*first*/, SoleReader /*sole_reader*/) const { return {}; }
};

namespace cpu {
std::unique_ptr<FusionPolicy> fusion_policy(const Target& target);
}
namespace cuda {
std::unique_ptr<FusionPolicy> fusion_policy();
}

}  // namespace ferrule
