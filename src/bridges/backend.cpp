#include "bridges/backend.h"

#include <ferrule/plugin.h>
#include <fmt/format.h>

#include <algorithm>

namespace ferrule::bridges {

Backend::Backend(std::string name, std::string version, Start start, ffi::Function build, Side side)
    : name_(std::move(name)),
      version_text_(std::move(version)),
      version_(parse_version(version_text_)),
      start_(std::move(start)),
      build_(std::move(build)),
      side_(side) {}

void Backend::add_converter(const std::string& op, const std::string& versions, Converter converter) {
  const VersionRange range = VersionRange::parse(versions);
  std::vector<Entry>& entries = converters_[op];
  if (const auto equal = std::ranges::find(entries, range, &Entry::range); equal != entries.end()) {
    throw input_error("the backend \"{}\" already has a converter of {} for {}", name_, op,
                      equal->text.empty() ? "any version" : fmt::format("the versions \"{}\"", equal->text));
  }
  entries.push_back({versions, range, std::move(converter)});
}

const Backend::Converter& Backend::converter_for(std::string_view op) const {
  const auto found = converters_.find(op);
  if (found == converters_.end()) throw unsupported_error("no converter for {}", op);
  const Entry* best = nullptr;
  for (const Entry& entry : found->second) {
    if (entry.range.contains(version_) && (best == nullptr || entry.range.is_closer_than(best->range))) best = &entry;
  }
  if (best != nullptr) return best->converter;
  std::vector<std::string_view> offered;
  for (const Entry& entry : found->second) offered.push_back(entry.text);
  throw unsupported_error("version {} is installed, and the converters of {} are for \"{}\"", version_text_, op,
                          fmt::join(offered, "\", \""));
}

bool Backend::convert(const ffi::Any& network, const Program& group, const Node& node) const {
  const ffi::Any result = converter_for(node.op.name())(network, group, node);
  if (result.is_none()) return false;
  if (result.tag() == FERRULE_INT && result.integer() == FERRULE_SHAPE_SPECIFIC) return true;
  if (result.tag() == FERRULE_STRING) {
    throw unsupported_error("{}", result.string().empty() ? "the converter gave no reason" : result.string());
  }
  throw input_error("a converter returns none, SHAPE_SPECIFIC or a reason, and this one returned a {}",
                    result.type_name());
}

void Backend::try_converting(const Program& program, const Node& node, const Settings& settings) const {
  converter_for(node.op.name());  // The usual refusal needs no network.
  const Subgraph alone = cut_out(program, std::array{&node}).subgraph;
  convert(start_(alone, settings), alone.program, *alone.program.body().nodes.back());
}

ffi::Function Backend::build(const Subgraph& group, const Settings& settings) const {
  const ffi::Any network = start_(group, settings);
  for (const auto& node : group.program.body().nodes) {
    if (is_constant(*node)) continue;
    try {
      if (convert(network, group.program, *node) && !group.symbols.empty()) return {};
    } catch (const Error& error) {
      throw error.at(fmt::format("converting {}", describe(group.program, *node)));
    }
  }
  const ffi::Any engine = build_.call(network);
  if (engine.tag() != FERRULE_FUNCTION) throw input_error("it gave a {}, and not a function", engine.type_name());
  return ffi::Function(engine);
}

}  // namespace ferrule::bridges
