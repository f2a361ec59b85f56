#include <unordered_map>
#include <unordered_set>

#include "importers/paddle/model.h"

namespace ferrule::paddle {
namespace {

using ReadCounts = std::unordered_map<std::string, int64_t>;

/// An operator with a block also lists what that block may read, which does not count.
void count_reads(const Operation& operation, ReadCounts& counts) {
  for (const auto& [slot, names] : operation.inputs) {
    if (!operation.blocks.empty() && !slot.starts_with("Cond")) continue;
    for (const std::string& name : names) ++counts[name];
  }
  for (const Block& block : operation.blocks) {
    for (const Operation& inner : block.operations) count_reads(inner, counts);
  }
}

void drop_temporaries_of(Operation& loop, const ReadCounts& everywhere) {
  ReadCounts inside;
  std::unordered_set<std::string> fresh;  // Each trip overwrites these before it reads them.
  for (const Operation& operation : loop.blocks.front().operations) {
    count_reads(operation, inside);
    if (!operation.blocks.empty() || operation.op == "write_to_array") continue;
    for (const std::string& name : names_in(operation.outputs)) {
      if (!inside.contains(name)) fresh.insert(name);
    }
  }
  std::erase_if(loop.outputs["Out"], [&](const std::string& name) {
    return !everywhere.contains(name) || (fresh.contains(name) && inside[name] == everywhere.at(name));
  });
}

void drop_temporaries_in(Block& block, const ReadCounts& everywhere) {
  for (Operation& operation : block.operations) {
    if (operation.op == "while" && !operation.blocks.empty()) drop_temporaries_of(operation, everywhere);
    for (Block& inner : operation.blocks) drop_temporaries_in(inner, everywhere);
  }
}

}  // namespace

void drop_loop_temporaries(Model& model) {
  ReadCounts everywhere;
  for (const Operation& operation : model.main.operations) count_reads(operation, everywhere);
  for (const Variable& output : model.outputs) ++everywhere[output.name];
  drop_temporaries_in(model.main, everywhere);
}

}  // namespace ferrule::paddle
