#pragma once

#include "base/function_ref.h"
#include "importers/common/item.h"

/// Getting at a tensor whose rank is decided at run time.
namespace ferrule::onnx {

/// Which way the condition of an If has gone, in the case that is being imported.
struct Decision {
  Value condition;
  bool holds = false;
};
using Decisions = std::vector<Decision>;

/// The tensor, if the decisions leave it one rank; otherwise a false value.
Value decided_tensor(const Item& item, const Decisions& decisions);

/// Takes the tensor at one of its ranks, and the decisions that are known in that case.
using RankImporter = FunctionRef<Items(Value tensor, Decisions decisions)>;

/// Calls `use` for each rank that the tensor may have, and picks the one that applies at run time.
Items import_for_each_rank(const Item& item, const Decisions& decisions, RankImporter use);

}  // namespace ferrule::onnx
