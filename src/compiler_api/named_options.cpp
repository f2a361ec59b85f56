#include "compiler_api/named_options.h"

#include "driver/kernels.h"
#include "runtime/cuda/tensors.h"
#include "runtime_api/boundary.h"

namespace ferrule::c_interface {
namespace {

using driver::Options;
using Setter = void (*)(Options& options, const ffi::Any& value);

void for_each_pair(const ffi::Any& pairs, FunctionRef<void(const std::string& name, const ffi::Any& value)> visit) {
  for (const ffi::Any& pair : pairs.items()) {
    if (pair.items().size() != 2) pair.refuse("a [name, value] pair");
    visit(pair.items()[0].string(), pair.items()[1]);
  }
}

template <auto member>
void set(Options& options, const ffi::Any& value) {
  options.*member = ffi::unpack<decltype(options.*member)>(value);
}

std::optional<SizeRange> size_range(std::span<const int64_t> bounds) {
  if (bounds.empty()) return std::nullopt;
  return SizeRange{bounds.front(), bounds.back(), bounds.size() > 2 ? std::optional(bounds[1]) : std::nullopt};
}

void set_shapes(Options& options, const ffi::Any& value) {
  for_each_pair(value, [&](const std::string& input, const ffi::Any& axes) {
    std::vector<std::optional<SizeRange>>& shape = options.shapes[input];
    for (const ffi::Any& axis : axes.items()) shape.push_back(size_range(ffi::unpack<std::vector<int64_t>>(axis)));
  });
}

void set_backend_options(Options& options, const ffi::Any& value) {
  for_each_pair(value, [&](const std::string& backend, const ffi::Any& own) {
    for_each_pair(own, [&](const std::string& name, const ffi::Any& text) {
      options.backend_options[backend][name] = text.string();
    });
  });
}

void set_samples(Options& options, const ffi::Any& samples) {
  for (const ffi::Any& pairs : samples.items()) {
    driver::NamedInputs& sample = options.samples.emplace_back();
    for_each_pair(pairs,
                  [&](const std::string& input, const ffi::Any& value) { sample[input] = cuda::on_host(value); });
  }
}

void read_kernels(Options& options, const ffi::Any& paths) {
  for (const ffi::Any& path : paths.items()) options.kernels.push_back(driver::read_kernel_file(path.string()));
}

void load_plugins(Options& /*options*/, const ffi::Any& paths) {
  for (const ffi::Any& path : paths.items()) registry().get("plugin.load").call(path);
}

constexpr std::pair<std::string_view, Setter> setters[] = {
    {"shapes", set_shapes},
    {"fetch", set<&Options::fetch>},
    {"target", set<&Options::target>},
    {"passes", set<&Options::passes>},
    {"disable_passes", set<&Options::disable_passes>},
    {"plugins", load_plugins},
    {"kernels", read_kernels},
    {"threads", set<&Options::threads>},
    {"recompile", set<&Options::recompile>},
    {"seed", set<&Options::seed>},
    {"precision", set<&Options::precision>},
    {"keep_float32", set<&Options::keep_float32>},
    {"samples", set_samples},
    {"tolerance", set<&Options::tolerance>},
    {"backends", set<&Options::backends>},
    {"min_subgraph_size", set<&Options::min_subgraph_size>},
    {"keep_native", set<&Options::keep_native>},
    {"strict", set<&Options::strict>},
    {"backend_options", set_backend_options},
    {"cache", set<&Options::cache>},
    {"cache_folder", set<&Options::cache_folder>},
    {"memory_limit", set<&Options::memory_limit>},
    {"map_weights", set<&Options::map_weights>},
};

void set_option(Options& options, const std::string& name, const ffi::Any& value) try {
  for (const auto& [known, set_it] : setters) {
    if (known == name) return set_it(options, value);
  }
  throw unsupported_error("this release of Ferrule has no such option");
} catch (const Error& error) {
  throw error.at(name);
}

}  // namespace

Options compiler_options(const ffi::Any& pairs) {
  Options options;
  if (pairs.is_none()) return options;
  for_each_pair(pairs, [&](const std::string& name, const ffi::Any& value) {
    if (!value.is_none()) set_option(options, name, value);
  });
  return options;
}

}  // namespace ferrule::c_interface
