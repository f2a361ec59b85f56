#include <algorithm>

#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// For a node whose result has the type of its first input.
bool leaves_elements_in_place(const Node& node) {
  const Op& op = node.op;
  if (const auto* transpose = op.as<Transpose>()) return std::ranges::is_sorted(transpose->permutation);
  if (const auto* slice = op.as<Slice>()) return all_are(slice->starts, 0) && all_are(slice->steps, 1);
  if (const auto* pad = op.as<Pad>()) return all_are(pad->before, 0);
  return op.as<Identity>() || op.as<Reshape>() || op.as<Broadcast>() || op.as<Concat>() || op.as<Cast>() ||
         op.as<Bitcast>();
}

}  // namespace

Program remove_identities(const Program& program) {
  return rewrite(program, [](const Node& node) {
    if (!node.requirements.empty()) return Values{};  // Its checks would be missed at run time.
    const bool is_identity = leaves_elements_in_place(node) && same(node.inputs[0].type(), node.output().type());
    return is_identity ? Values{node.inputs[0]} : Values{};
  });
}

}  // namespace ferrule::passes
