#include "cli/test_data.h"

#include <algorithm>

#include "arguments/array_files.h"
#include "base/error.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;
using runtime::Port;

/// A file goes to the port whose name it has, or else to the one in its place.
NamedValues read_files(const fs::path& data_set, std::string_view side, std::span<const Port> ports) {
  NamedValues values;
  for (size_t i = 0;; ++i) {
    const fs::path path = data_set / fmt::format("{}_{}.pb", side, i);
    if (!fs::exists(path)) return values;
    if (i >= ports.size()) throw input_error("{}: the model has no such {}", path.native(), side);
    if (!ports[i].is_tensor()) {
      values[ports[i].name] = arguments::read_pb_value(path, ports[i]);
      continue;
    }
    const auto [name, tensor] = arguments::read_pb_tensor(path);
    const std::string& port = std::ranges::count(ports, name, &Port::name) > 0 ? name : ports[i].name;
    if (!values.emplace(port, tensor).second) throw input_error("{}: \"{}\" is given twice", path.native(), port);
  }
}

}  // namespace

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<fs::path> data_sets_in(const fs::path& folder) {
  if (!is_folder(folder)) return {};
  std::vector<fs::path> data_sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().native().starts_with("test_data_set_")) data_sets.push_back(entry.path());
  }
  std::ranges::sort(data_sets, {}, [](const fs::path& path) { return std::pair(path.native().size(), path); });
  const bool is_data_set = fs::exists(folder / "input_0.pb") || fs::exists(folder / "output_0.pb");
  if (data_sets.empty() && is_data_set) data_sets.push_back(folder);
  return data_sets;
}

std::vector<ffi::Any> read_data_set_inputs(const fs::path& data_set, std::span<const Port> ports) {
  // Old models list their weights among the inputs, and the files do not count those.
  std::vector<Port> counted(ports.begin(), ports.end());
  std::ranges::stable_sort(counted, {}, &Port::has_default);
  std::vector<ffi::Any> inputs(ports.size());
  for (const auto& [name, value] : read_files(data_set, "input", counted))
    inputs[runtime::find_input(ports, name)] = value;
  return inputs;
}

NamedValues read_data_set_outputs(const fs::path& data_set, std::span<const Port> ports) {
  NamedValues outputs = read_files(data_set, "output", ports);
  if (outputs.empty()) throw input_error("{} has no output_0.pb", data_set.native());
  return outputs;
}

}  // namespace ferrule::cli
