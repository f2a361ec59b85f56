#include "bridges/roles.h"

#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/random.h"
#include "ops/require.h"
#include "ops/sources.h"

namespace ferrule::bridges {
namespace {

bool is_known(const Node& node) { return node.outputs.size() == 1 && node.output().constant(); }

/// Strings and handles are addresses, and Python lays small signed integers out in another way.
bool can_be_lent(DType dtype) { return dtype < DType::String && dtype != DType::I2 && dtype != DType::I4; }

}  // namespace

bool is_bookkeeping(const Node& node) {
  const Op& op = node.op;
  return is_known(node) || !node.regions.empty() || op.as<ops::Fail>() || op.as<ops::Sizes>() ||
         op.as<ops::ReadSizes>() || op.as<ops::Draw>() || op.as<ops::CheckIndices>() || op.as<ops::Require>() ||
         op.as<ops::Check>();
}

std::optional<std::string> why_never_offered(const Node& node) {
  if (!node.regions.empty()) return "control flow stays native, though the nodes inside it need not";
  // A backend may take a `require`, which would otherwise cut its group in two.
  const bool is_offered = !is_bookkeeping(node) || (node.op.as<ops::Require>() && !is_known(node));
  if (!is_offered) return "constants, sizes and checks stay native";
  if (node.op.form() == OpForm::Structural) return fmt::format("a {} stays native", node.op.name());
  for (const Values* values : {&node.inputs, &node.outputs}) {
    for (const Value value : *values) {
      if (can_be_lent(value.dtype()) || (value.constant() && value.dtype() < DType::String)) continue;
      return fmt::format("a tensor of {} cannot be lent to a backend", long_name_of(value.dtype()));
    }
  }
  return std::nullopt;
}

}  // namespace ferrule::bridges
