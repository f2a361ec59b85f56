#include "plugin_api/backends.h"

#include <algorithm>
#include <mutex>

#include "base/size_range.h"
#include "bridges/layers/operators.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "plugin_api/handles.h"
#include "plugin_api/plugins.h"

namespace ferrule::plugin_api {
namespace {

using bridges::Backend;
using ffi::Any;

struct RegisteredBackend {
  Backend backend;
  std::mutex mutex;
};

std::string entry_name(const std::string& backend) { return std::string(backend_prefix) + backend; }

std::shared_ptr<RegisteredBackend> registered(const ffi::Registry& registry, const std::string& name) {
  const ffi::Function entry = registry.find(entry_name(name));
  return entry ? entry.call<std::shared_ptr<RegisteredBackend>>() : nullptr;
}

void add_backend(ffi::Registry& registry, const std::string& name, const std::string& version,
                 const ffi::Function& start, const ffi::Function& build, bool may_override, Side side) {
  if (!is_backend_name(name)) {
    throw input_error("a backend cannot be named \"{}\"", name)
        .with_help("use letters, digits, - and _, and neither \"native\" nor \"auto\"");
  }
  const auto start_network = [start](const bridges::Subgraph& group, const Backend::Settings& settings) {
    std::vector<SizeHandle> sizes;
    for (const Dim& size : group.sizes) sizes.push_back({size});
    std::vector<Any> options;
    for (const auto& [key, value] : settings.options) options.push_back(Any::list({key, value}));
    return start.call(group.program, sizes, settings.threads, options);
  };
  const auto entry = std::make_shared<RegisteredBackend>(Backend(name, version, start_network, build, side));
  registry.add(entry_name(name), [entry] { return entry; }, if_present(may_override));
}

void add_converter(const ffi::Registry& registry, const std::string& backend, const std::string& op,
                   const std::optional<std::string>& versions, const ffi::Function& converter) {
  const std::shared_ptr<RegisteredBackend> entry = registered(registry, backend);
  if (!entry) throw input_error("no backend named \"{}\" is registered", backend);
  try {
    if (!bridges::is_layer(op)) builtin_op(op);
  } catch (const Error& error) {
    throw error.with_help(
        "a converter is for a primitive or composite of `ferrule list ops`, and not for an operator of the model's "
        "file: a Relu, say, arrives as \"max\". A model's report names those that it needs");
  }
  const auto convert = [converter](const Any& network, const Program& group, const Node& node) {
    const auto scope = std::make_shared<Scope>(Scope{.program = group, .info = &group.info()});
    return converter.call(network, NodeHandle{{scope, &node}});
  };
  const std::scoped_lock lock(entry->mutex);
  entry->backend.add_converter(op, versions.value_or(""), convert);
}

/// Whether the size's upper bound comes only from the limit that all sizes have.
bool is_unlimited(const Dim& size) {
  const int64_t usual_limit = SizeRange().max;
  loop::Substitution halved;
  for (const Dim& symbol : loop::variables_in(size)) {
    if (symbol->bounds.max < usual_limit) continue;
    halved.emplace_back(symbol, loop::size_variable("", {symbol->bounds.min, usual_limit / 2}));
  }
  return size->bounds.max >= loop::max_size || loop::substitute(size, halved)->bounds.max != size->bounds.max;
}

Any profile_of(const Dim& size, int64_t least) {
  if (size.dtype() != DType::I64) throw input_error("only an integer size has a profile");
  if (const std::optional<int64_t> fixed = size.integer()) return Any::list({*fixed, *fixed, *fixed});
  const int64_t min = std::max(size->bounds.min, least);
  const int64_t max = std::max(size->bounds.max, min);
  return Any::list({min, std::clamp(loop::estimate(size), min, max), is_unlimited(size) ? Any() : Any(max)});
}

/// The minimum, typical and maximum of a size, or of each axis of a value, which some engines are built for.
Any profile(const Any& subject) {
  if (!holds<ValueHandle>(subject)) return profile_of(loop::simplify(size_from(subject)), INT64_MIN);
  std::vector<Any> axes;
  for (const Dim& size : ffi::unpack<ValueHandle>(subject).get().shape()) axes.push_back(profile_of(size, 0));
  return Any::list(std::move(axes));
}

}  // namespace

void add_backend_functions(ffi::Registry& registry) {
  registry.add("graph.profile", profile);
  const auto adder_for = [&registry](Side side) {
    return [&registry, side](const std::string& name, const std::string& version, const ffi::Function& start,
                             const ffi::Function& build, bool may_override) {
      add_backend(registry, name, version, start, build, may_override, side);
    };
  };
  registry.add("plugin.add_backend", adder_for(Side::Host));
  registry.add("plugin.add_gpu_backend", adder_for(Side::Device));
  registry.add(
      "plugin.add_converter",
      [&registry](const std::string& backend, const std::string& op, const std::optional<std::string>& versions,
                  const ffi::Function& converter) { add_converter(registry, backend, op, versions, converter); });
}

bool is_backend_name(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !name.empty() && std::ranges::all_of(name, is_allowed) && name != "native" && name != "auto";
}

std::optional<Backend> registered_backend(const ffi::Registry& registry, const std::string& name) {
  const std::shared_ptr<RegisteredBackend> entry = registered(registry, name);
  if (!entry) return std::nullopt;
  const std::scoped_lock lock(entry->mutex);
  return entry->backend;
}

}  // namespace ferrule::plugin_api
