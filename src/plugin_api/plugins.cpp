#include "plugin_api/plugins.h"

#include <algorithm>

#include "base/lists.h"
#include "base/near_matches.h"
#include "cache/digest.h"
#include "ffi/plugin.h"
#include "graph/rewrite.h"
#include "graph/verify.h"
#include "plugin_api/backends.h"
#include "plugin_api/handles.h"
#include "plugin_api/script_operators.h"
#include "plugin_api/versions.h"
#include "target/target.h"

namespace ferrule::plugin_api {
namespace {

using Names = std::vector<std::string>;
using Anchor = std::optional<std::string>;

/// "placement.<pass>" returns the pass's position in the built-in pipeline.
const std::string placement_prefix = "placement.";

struct BuiltinPasses {
  Names all;
  Names pipeline;
};

void check_result(const Program& before, const Program& after) {
  verify_program(after);
  const auto same_type = [](Value a, Value b) { return same(a.type(), b.type()); };
  const auto same_input = [&](Value a, Value b) { return a.name() == b.name() && same_type(a, b); };
  if (!std::ranges::equal(before.inputs(), after.inputs(), same_input) ||
      !std::ranges::equal(before.outputs(), after.outputs(), same_type)) {
    throw input_error("the program's inputs or outputs have changed");
  }
}

/// The schedule trusts its program, so a plugin's pass is verified whether or not the user asked.
ffi::Function verified(const std::string& name, const ffi::Function& pass) {
  return ffi::Function::typed([=](const Program& whole, const Names& fetch, const Target& target) {
    const Program program = fetching(whole, fetch);
    const ffi::Any returned = pass.call(program, fetch, target);
    try {
      Program result = fetching(ffi::unpack<Program>(returned), fetch);
      check_result(program, result);
      return result;
    } catch (const Error& error) {
      throw input_error("after the pass \"{}\": {}", name, error.what());
    }
  });
}

/// Before the first run of one pass, or after the last run of another.
std::optional<int64_t> position_for(const Names& pipeline, const Anchor& before, const Anchor& after) {
  if (!before && !after) return std::nullopt;
  if (before && after) throw input_error("a pass goes before one pass or after one, not both");
  const std::string& anchor = before ? *before : *after;
  if (std::ranges::count(pipeline, anchor) == 0) {
    throw input_error("the built-in pipeline has no pass named \"{}\"{}", anchor, did_you_mean(anchor, pipeline));
  }
  return before ? std::ranges::find(pipeline, anchor) - pipeline.begin()
                : pipeline.rend() - std::find(pipeline.rbegin(), pipeline.rend(), anchor);
}

void add_pass(ffi::Registry& registry, const BuiltinPasses& builtin, const std::string& name, const ffi::Function& pass,
              const Anchor& before, const Anchor& after, bool may_override) {
  if (name.empty() || name.find(',') != std::string::npos)
    throw input_error("a pass needs a name, with no comma in it");
  if (is_listed(builtin.all, name)) {
    throw input_error("\"{}\" is a built-in pass", name).with_help("choose another name, and disable the built-in one");
  }
  const std::optional<int64_t> position = position_for(builtin.pipeline, before, after);
  registry.add(std::string(pass_prefix) + name, with_version(verified(name, pass), version_of(pass)),
               if_present(may_override));
  registry.add(placement_prefix + name, [position] { return position; }, if_present(true));
}

/// In the form that importers call.
ffi::Function as_operator(const ffi::Function& converter) {
  return ffi::Function::typed(
      [converter](const std::vector<std::optional<Value>>& given, const ffi::Any& attributes, int64_t output_count) {
        Values inputs;
        for (const std::optional<Value>& input : given) inputs.push_back(input.value_or(Value()));
        const auto present = std::ranges::find_if(inputs, [](Value input) { return static_cast<bool>(input); });
        if (present == inputs.end()) throw unsupported_error("an operator from a plugin needs at least one input");
        GraphBuilder& graph = present->builder();
        return lend_builder(graph, graph.info(), [&](const BuilderHandle& builder) {
          return converter.call(builder, handles_for(builder.scope, inputs), attributes, output_count);
        });
      });
}

void add_op(ffi::Registry& registry, const std::string& name, const ffi::Function& converter, bool may_override) {
  if (name.empty()) throw input_error("an operator needs a name");
  if (name.starts_with("ai.onnx::") || name.starts_with("::"))
    throw input_error("\"{}\" is in the default domain", name).with_help("leave out the domain and the colons");
  registry.add("op." + name, with_version(as_operator(converter), version_of(converter)), if_present(may_override));
}

void add_kernels(ffi::Registry& registry, const KernelFile& file, bool may_override) {
  const std::string version = cache::Digest().add(file.name, file.text).text();
  for (const auto& [name, op] : operators_in(file))
    registry.add("op." + name, with_version(op, version), if_present(may_override));
}

}  // namespace

void add_plugin_interface(ffi::Registry& registry, Names pipeline) {
  const BuiltinPasses builtin{registry.names(pass_prefix), std::move(pipeline)};
  add_walking_functions(registry);
  add_building_functions(registry);
  add_backend_functions(registry);
  add_importer_functions(registry);
  registry.add("plugin.add_kernels", [&registry](const std::string& file, const std::string& text, bool may_override) {
    add_kernels(registry, {file, text}, may_override);
  });
  registry.add("plugin.with_version", with_version);
  registry.add("plugin.load", ffi::load_plugin);
  registry.add("plugin.add_pass", [&registry, builtin](const std::string& name, const ffi::Function& pass,
                                                       const Anchor& before, const Anchor& after, bool may_override) {
    add_pass(registry, builtin, name, pass, before, after, may_override);
  });
  registry.add("plugin.add_op", [&registry](const std::string& name, const ffi::Function& converter,
                                            bool may_override) { add_op(registry, name, converter, may_override); });
}

std::multimap<int64_t, std::string> placed_passes(const ffi::Registry& registry) {
  std::multimap<int64_t, std::string> placed;
  for (const std::string& name : registry.names(pass_prefix)) {
    const ffi::Function placement = registry.find(placement_prefix + name);
    if (!placement) continue;
    if (const auto position = placement.call<std::optional<int64_t>>()) placed.emplace(*position, name);
  }
  return placed;
}

}  // namespace ferrule::plugin_api
