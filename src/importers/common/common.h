#pragma once

#include <map>

#include "base/size_range.h"
#include "graph/builder.h"

/// What the importers of all formats do alike.
namespace ferrule {

struct ImportOptions;

/// Of subgraphs, blocks, types and calls of functions. docs/limits.md lists the limits.
inline constexpr int max_nesting = 64;
inline constexpr int64_t max_nodes = 2'000'000;

/// The bounds for a position or a padding, which may be negative.
inline constexpr loop::Interval signed_sizes = {-loop::max_size, loop::max_size};
inline constexpr loop::Interval plain_sizes = {0, loop::max_size};

inline void check_node_count(int64_t count) {
  if (count > max_nodes) throw unsupported_error("the model is past the limit of {} nodes", max_nodes);
}

/// Throws unless each name in the option `shapes` is among `inputs`.
void check_shape_names(const ImportOptions& options, std::span<const std::string> inputs);

/// The size of an axis of an input: a number if the range has only one, and otherwise a new symbol. With no `name`,
/// that is named after the input.
Dim input_size(GraphBuilder& graph, const std::string& input, size_t axis, const SizeRange& range,
               const std::string& name = "");

/// One error for all the operators that have no converter, each with the names of its nodes.
Error unsupported_operators(const std::map<std::string, std::vector<std::string>>& nodes_by_operator);

/// A file's node may be used only for its shape, or for contents that are known already. No node of the program then
/// reads its result, and it would be dropped together with its checks.
///
/// This keeps the checks of those among `used` that `results` do not depend on. It leaves alone the values whose ids
/// are below `first_id`, and those outside the region being built.
void keep_checks_of_unread(const Values& used, const Values& results, int first_id = 0);

}  // namespace ferrule
