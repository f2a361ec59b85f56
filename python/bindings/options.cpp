#include "driver/options.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"

namespace ferrule::python {
namespace {

using driver::Options;
namespace kinds = driver::kinds;

// Each `read_option` returns whether the object has a type that the option takes. None leaves the default.

template <typename T>
bool read_option(kinds::Kind<T> /*kind*/, T& option, nb::handle object) {
  if constexpr (std::same_as<T, bool>) option = static_cast<bool>(nb::bool_(object));
  return std::same_as<T, bool> || object.is_none() || nb::try_cast(object, option);
}

bool read_option(kinds::PrecisionName /*kind*/, Precision& option, nb::handle object) {
  std::string name(name_of(option));
  if (!read_option(kinds::Text(), name, object)) return false;
  option = precision_named(name);
  return true;
}

bool read_option(kinds::CacheLocation /*kind*/, std::string& option, nb::handle object) {
  option = bytes_from(object);
  return true;
}

/// `load` has imported them.
bool read_option(kinds::Plugins /*kind*/, std::monostate& /*nothing*/, nb::handle /*object*/) { return true; }

/// The model's ports are not known yet, so a list of arrays is taken for a sequence.
ffi::Any sample_value(nb::handle object) {
  if (object.is_none()) return {};
  bool is_sequence = nb::isinstance<nb::list>(object);
  for (size_t i = 0; is_sequence && i < nb::len(object); ++i) is_sequence = is_numpy(object[i]);
  if (!is_sequence) return tensor_from(object);
  std::vector<ffi::Any> items;
  for (const nb::handle item : object) items.emplace_back(tensor_from(item));
  return ffi::Any::list(std::move(items));
}

bool read_option(kinds::Samples /*kind*/, kinds::Samples::Type& samples, nb::handle list) {
  for (const nb::handle feeds : list) {
    driver::NamedInputs& sample = samples.emplace_back();
    for (const auto [key, object] : nb::cast<nb::dict>(feeds)) {
      const std::string name = bytes_from(key);
      try {
        sample.emplace(name, sample_value(object));
      } catch (const Error& error) {
        throw error.at(fmt::format("samples[{}]: input \"{}\"", samples.size() - 1, name));
      }
    }
  }
  return true;
}

bool set_option(Options& options, const std::string& name, nb::handle object) {
  bool is_set = false;
  for_each_option(options, [&](const driver::OptionRow& row, auto kind, auto& option) {
    if (row.name == name) is_set = read_option(kind, option, object);
  });
  return is_set;
}

void set_progress(Options& options, const nb::callable& callable) {
  options.progress = [held = share(callable)](const std::string& line) {
    const HeldGil gil;
    try {
      nb::handle(held.get())(text_from(line));
    } catch (const nb::python_error& exception) {
      throw error_from(exception);
    }
  };
}

/// By name, the help of each option that `load` takes, and whether a .frl file takes it too.
nb::dict option_table() {
  nb::dict table;
  const Options defaults;
  for_each_option(defaults, [&](const driver::OptionRow& row, auto kind, const auto& /*value*/) {
    if (std::same_as<decltype(kind), kinds::CacheLocation>) return;
    table[text_from(row.name)] = nb::make_tuple(text_from(row.help), row.scope == driver::OptionScope::Run);
  });
  return table;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<SizeRange>(module, "SizeRange")
      .def(nb::init<int64_t, int64_t, std::optional<int64_t>>(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("set", set_option, nb::arg(), nb::arg().none())
      .def("set_progress", set_progress);
  module.attr("OPTIONS") = option_table();
}

}  // namespace ferrule::python
