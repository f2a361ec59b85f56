#include "compiler_api/named_options.h"

#include "runtime/cuda/tensors.h"
#include "runtime_api/boundary.h"

namespace ferrule::c_interface {
namespace {

using namespace driver::kinds;

void for_each_pair(const ffi::Any& pairs, FunctionRef<void(const std::string& name, const ffi::Any& value)> visit) {
  for (const ffi::Any& pair : pairs.items()) {
    if (pair.items().size() != 2) pair.refuse("a [name, value] pair");
    visit(pair.items()[0].string(), pair.items()[1]);
  }
}

template <typename T>
void read_option(Kind<T> /*kind*/, T& option, const ffi::Any& value) {
  option = ffi::unpack<T>(value);
}

void read_option(PrecisionName /*kind*/, Precision& option, const ffi::Any& value) {
  option = precision_named(value.string());
}

std::optional<SizeRange> size_range(std::span<const int64_t> bounds) {
  if (bounds.empty()) return std::nullopt;
  return SizeRange{bounds.front(), bounds.back(), bounds.size() > 2 ? std::optional(bounds[1]) : std::nullopt};
}

void read_option(Shapes /*kind*/, Shapes::Type& shapes, const ffi::Any& value) {
  for_each_pair(value, [&](const std::string& input, const ffi::Any& axes) {
    std::vector<std::optional<SizeRange>>& shape = shapes[input];
    for (const ffi::Any& axis : axes.items()) shape.push_back(size_range(ffi::unpack<std::vector<int64_t>>(axis)));
  });
}

void read_option(BackendOptions /*kind*/, BackendOptions::Type& options, const ffi::Any& value) {
  for_each_pair(value, [&](const std::string& backend, const ffi::Any& own) {
    for_each_pair(own, [&](const std::string& name, const ffi::Any& text) { options[backend][name] = text.string(); });
  });
}

void read_option(Samples /*kind*/, Samples::Type& samples, const ffi::Any& list) {
  for (const ffi::Any& pairs : list.items()) {
    driver::NamedInputs& sample = samples.emplace_back();
    for_each_pair(pairs,
                  [&](const std::string& input, const ffi::Any& value) { sample[input] = cuda::on_host(value); });
  }
}

void read_option(Kernels /*kind*/, Kernels::Type& files, const ffi::Any& paths) {
  for (const ffi::Any& path : paths.items()) files.push_back(plugin_api::read_kernel_file(path.string()));
}

void read_option(Plugins /*kind*/, std::monostate& /*nothing*/, const ffi::Any& paths) {
  for (const ffi::Any& path : paths.items()) registry().get("plugin.load").call(path);
}

void set_option(driver::Options& options, const std::string& name, const ffi::Any& value) try {
  bool is_known = false;
  for_each_option(options, [&](const driver::OptionRow& row, auto kind, auto& option) {
    if (row.name != name) return;
    read_option(kind, option, value);
    is_known = true;
  });
  if (!is_known) throw unsupported_error("this release of Ferrule has no such option");
} catch (const Error& error) {
  throw error.at(name);
}

}  // namespace

driver::Options compiler_options(const ffi::Any& pairs) {
  driver::Options options;
  if (pairs.is_none()) return options;
  for_each_pair(pairs, [&](const std::string& name, const ffi::Any& value) {
    if (!value.is_none()) set_option(options, name, value);
  });
  return options;
}

}  // namespace ferrule::c_interface
