#include "importers/paddle/model.h"

#include <algorithm>
#include <iterator>

namespace ferrule::paddle {

Names names_in(const Slots& slots) {
  Names names;
  for (const auto& [slot, variables] : slots) names.insert(names.end(), variables.begin(), variables.end());
  return names;
}

Names names_read_by(const Operation& operation) {
  Names names = names_in(operation.inputs);
  for (const Block& block : operation.blocks) std::ranges::move(names_read_by(block), std::back_inserter(names));
  return names;
}

Names names_read_by(const Block& block) {
  Names names = block.results;
  for (const Operation& operation : block.operations)
    std::ranges::move(names_read_by(operation), std::back_inserter(names));
  return names;
}

}  // namespace ferrule::paddle
