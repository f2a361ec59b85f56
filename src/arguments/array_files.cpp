#include "arguments/array_files.h"

#include "base/error.h"
#include "os/regular_file.h"

namespace ferrule::arguments {
namespace {

void read_tensors(const std::string& argument, NamedTensors& tensors) {
  const std::string path = file_named_by(argument);
  const size_t equals = path == argument ? argument.npos : argument.find('=');
  if (path.ends_with(".pb")) {
    auto& [name, tensor] = tensors.emplace_back(read_pb_tensor(path));
    if (equals != argument.npos) name = argument.substr(0, equals);
    if (name.empty()) throw input_error("{}: the tensor has no name", path).with_help("write NAME=" + path);
    return;
  }
  const std::string contents = read_file(path);
  try {
    if (equals != argument.npos && path.ends_with(".npz") && contents.starts_with("PK")) {
      throw input_error("the arrays in a .npz file have their own names").with_help("give the file without NAME=");
    }
    if (equals != argument.npos) {
      tensors.emplace_back(argument.substr(0, equals), parse_npy(contents));
    } else if (path.ends_with(".npy")) {
      throw input_error("it does not say which input it is for").with_help("write -i NAME=" + path);
    } else {
      for (auto& member : parse_npz(contents)) tensors.push_back(std::move(member));
    }
  } catch (const Error& error) {
    throw error.at(path);
  }
}

}  // namespace

std::string file_named_by(const std::string& argument) {
  // A path may hold an equals sign too.
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(argument, ignored) ? argument.npos : argument.find('=');
  return equals == argument.npos ? argument : argument.substr(equals + 1);
}

NamedTensors read_arrays(const std::vector<std::string>& arguments) {
  NamedTensors tensors;
  for (const std::string& argument : arguments) read_tensors(argument, tensors);
  return tensors;
}

}  // namespace ferrule::arguments
