#include "importers/common/common.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "base/near_matches.h"
#include "importers/import.h"
#include "loop/simplify.h"

namespace ferrule {

void check_shape_names(const ImportOptions& options, std::span<const std::string> inputs) {
  for (const auto& [name, ranges] : options.shapes) {
    if (is_listed(inputs, name)) continue;
    throw input_error("`shapes` names \"{}\", which is not an input{}", name, did_you_mean(name, inputs));
  }
}

Dim input_size(GraphBuilder& graph, const std::string& input, size_t axis, const SizeRange& range,
               const std::string& name) {
  if (range.min > range.max) throw input_error("no size is allowed for axis {} of the input \"{}\"", axis, input);
  if (range.min == range.max) return loop::simplify(range.min);
  // The guess only guides costs: a batch, the length of a sequence, and from there on the side of an image.
  const int64_t typical = range.typical.value_or(axis == 0 ? 1 : axis == 1 ? 64 : 320);
  return graph.new_symbol(name.empty() ? fmt::format("{}_{}", input, axis) : name, {range.min, range.max},
                          std::clamp(typical, range.min, range.max));
}

Error unsupported_operators(const std::map<std::string, std::vector<std::string>>& nodes_by_operator) {
  constexpr size_t max_listed_nodes = 5;
  std::string text = "the model uses operators that Ferrule does not support:";
  for (const auto& [op, nodes] : nodes_by_operator) {
    const auto listed = std::span(nodes).first(std::min(nodes.size(), max_listed_nodes));
    text += fmt::format("\n  {}: \"{}\"", op, fmt::join(listed, "\", \""));
    if (nodes.size() > listed.size()) text += fmt::format(" and {} more", nodes.size() - listed.size());
  }
  return {ErrorKind::Unsupported, text};
}

}  // namespace ferrule
